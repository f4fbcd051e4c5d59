"""The stand-ins that show and change what was submitted. Each command's module has its name."""

CLUSTER = PARTITION = "pilotage"
MIN_JOB_AGE = 300
"""For how many seconds after its end `squeue` still knows a job."""
