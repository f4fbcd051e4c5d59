"""Starting an MPI program on the ranks of a gang."""
