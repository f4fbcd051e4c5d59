"""PoolCE as an inner computing element of DIRAC's JobAgent."""
