"""What the shipped loops get in place of sockets, files, processes and a batch system."""
