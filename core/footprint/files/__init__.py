"""The state of the files and folders that a job names."""
