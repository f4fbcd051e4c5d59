#!/bin/bash -p
# `pilotage run`, in one allocation after another until the work is done:
#
#     sbatch --nodes 2 --exclusive --time 4:00:00 bin/until-done.sbatch tasks.txt --checkpoint-signal USR1@5m
#
# When the run ends for lack of time, the job puts itself back in Slurm's queue, with all the options that
# it was submitted with. It does so at most $MAX_ROUNDS times. scancel ends it for good.
#
#SBATCH --job-name=pilotage
#SBATCH --output=pilotage-%j.out
#SBATCH --open-mode=append
#SBATCH --no-kill
#SBATCH --requeue

# Slurm runs a copy of this script, so ask it where the original is: the launcher lies beside that.
script=$(timeout 60 scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=\(.*\)\/until-done\.sbatch.*/\1/p')
launcher=$(PATH=${script:+$script:}$PATH type -P pilotage) || {
    echo "until-done.sbatch: found no pilotage beside this script or on PATH" >&2
    exit 3
}

# The run is a child, so it must be passed what Slurm sends to the batch shell alone, and be waited for.
cancelled=
trap 'cancelled=yes; kill -TERM "$run" 2>/dev/null' TERM
trap 'kill -USR1 "$run" 2>/dev/null' USR1 USR2
"$launcher" run --in-rounds "$@" &
run=$!
while kill -0 "$run" 2>/dev/null; do wait "$run"; done
wait "$run"
status=$?

[[ $status == 5 && -z $cancelled ]] || exit "$status"
round=$((${SLURM_RESTART_COUNT:-0} + 1))
if ((round >= ${MAX_ROUNDS:-100})); then
    echo "until-done.sbatch: work is left after $round allocations; submit again to go on" >&2
    exit 5
fi
echo "until-done.sbatch: work is left after allocation $round; requeueing" >&2
scontrol requeue "$SLURM_JOB_ID" || exit 3
exit 5
