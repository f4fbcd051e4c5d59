"""Reading users' text, plain or YAML, however it was saved."""
