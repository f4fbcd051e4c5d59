"""The command line: commands, tables and progress, on top of the client."""
