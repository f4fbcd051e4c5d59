#!/bin/bash -p
# The matcher in a small Slurm job that queues its own successor, for sites whose login nodes kill long
# processes:
#
#     sbatch --time 24:00:00 --partition service bin/matcher.sbatch --dir /scratch/me/study/.pilotage
#
# The arguments are those of `pilotage matcher start`. The successor starts when this job ends, by its time
# limit, a node's failure or scancel; running jobs run on meanwhile. `pilotage matcher stop` ends the chain.
#
#SBATCH --job-name=pilotage-matcher
#SBATCH --output=pilotage-matcher.out
#SBATCH --open-mode=append
#SBATCH --ntasks=1
#SBATCH --no-requeue

record=$(timeout 60 scontrol show job "$SLURM_JOB_ID")
field() { sed -n "s/.*[ ]$1=\([^ ]*\).*/\1/p" <<<"$record" | grep -v -x -e '(null)' -e 0 | head -n 1; }

# Slurm runs a copy of this script, so ask it where the original is: the launcher lies beside that.
script=$(sed -n 's/^ *Command=\(.*\/matcher\.sbatch\).*/\1/p' <<<"$record")
launcher=$(PATH=${script:+${script%/*}:}$PATH type -P pilotage) || {
    echo "matcher.sbatch: found no pilotage beside this script or on PATH" >&2
    exit 3
}

# The successor gets what Slurm recorded of this job's options, and its environment despite SBATCH_EXPORT.
options=(--parsable --export=ALL "--dependency=afterany:$SLURM_JOB_ID")
for pair in TimeLimit:time Partition:partition Account:account QOS:qos Features:constraint \
    MinMemoryNode:mem MinMemoryCPU:mem-per-cpu CPUs\\/Task:cpus-per-task Reservation:reservation; do
    value=$(field "${pair%:*}")
    [[ -z $value ]] || options+=("--${pair#*:}=$value")
done
output=$(sed -n 's/^ *StdOut=//p' <<<"$record")
[[ -z $output ]] || options+=("--output=${output//%/%%}")
if successor=$(timeout 60 sbatch "${options[@]}" "${script:-$0}" "$@" | tail -n 1) && [[ $successor ]]; then
    echo "matcher.sbatch: job $SLURM_JOB_ID will be followed by job ${successor%;*}" >&2
else
    echo "matcher.sbatch: could not queue a successor; the matcher ends with job $SLURM_JOB_ID" >&2
fi

trap 'kill -TERM "$matcher" 2>/dev/null' TERM
"$launcher" matcher start "$@" &
matcher=$!
while kill -0 "$matcher" 2>/dev/null; do wait "$matcher"; done
wait "$matcher"
status=$?

# If it was asked to stop, or could not start, a successor would only do the same.
if ((status < 128)) && [[ $successor ]]; then
    scancel "${successor%;*}"
fi
exit "$status"
