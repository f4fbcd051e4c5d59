"""The state folder: lock, database and output segments."""
