"""What runs with a gang's members: the far end of `pilotage exec`, and the parts of an MPI job."""
