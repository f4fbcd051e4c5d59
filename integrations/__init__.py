"""Adapters for other tools: the plugins for DIRAC and Snakemake, and our stand-ins for Slurm's commands."""
