"""How a gang runs on its pilots: what each member is given, MPI's start-up, `pilotage exec` and `srun`."""
