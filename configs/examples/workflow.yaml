# A workflow: named jobs, and what each waits for. Try it with
#     bin/pilotage run configs/examples/workflow.yaml
# Its jobs only print. A string is a bash line, and a list is a command that runs with no shell.

jobs:
  prepare:
    run: echo "preparing on $PILOTAGE_PILOT"

  simulate:
    run: seq 2 {index}000 | factor | awk 'NF == 2 {n++} END {print n, "primes up to {index}000"}'
    array: 1-4
    after: [prepare]
    time: 5m
    retries: 1

  analyse:
    run: [echo, "analysing part {index}"]
    array: 1-4
    after_each: [simulate]    # Element i waits for element i only.

  train:
    after: [analyse]
    gang:                     # Reserved together. Here `after` orders only the start.
      worker:
        run: touch "$PILOTAGE_SCRATCH/up" && exec sleep 600
        replicas: 2
        cpus: 0.5
        ready: test -e "$PILOTAGE_SCRATCH/up"
      launcher:
        run: echo "training with $(grep -c '^worker' "$PILOTAGE_HOSTFILE") workers"
        cpus: 0
        after: [worker]
        leader: true          # The gang ends when its leader does.

  tidy:
    run: echo "tidying up"
    after_any: [train]        # Runs however `train` ended.
