"""Our stand-ins for Slurm's commands: `sbatch`, `squeue` and the others, answered from a state folder."""

VERSION = "22.05.8"
"""The release of Slurm that the stand-ins follow, and that they name when a tool asks."""
