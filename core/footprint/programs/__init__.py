"""The search from a command to the scripts, modules and programs that it runs."""
