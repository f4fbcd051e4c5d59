"""PoolCE, which runs jobs on one machine. Imports point down this list.

pool         what a caller uses, with its side of the workers in `supervision/`
worker/      the process that launches a job, watches it and cleans up after it
drivers/     the inner CE's ways to start a payload: as a process, a container or a pod
attempt      one job in its worker, as the drivers see it
output/, scratch/, processes/   a job's output, its folders and its processes
"""
