"""A matcher and pilots for the length of one command or program."""
