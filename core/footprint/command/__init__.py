"""What the text of a command or a script names, found without running it."""
