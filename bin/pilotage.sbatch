#!/bin/bash -p
# `pilotage run` on every node of an allocation:
#
#     sbatch --nodes 4 --exclusive --time 2:00:00 bin/pilotage.sbatch tasks.txt --retries 1
#
# Submit it again to resume. --no-kill keeps the allocation when one of its nodes fails.
#
#SBATCH --job-name=pilotage
#SBATCH --output=pilotage-%j.out
#SBATCH --open-mode=append
#SBATCH --no-kill

# Slurm runs a copy of this script, so ask it where the original is: the launcher lies beside that.
launcher_beside_script() {
    local script
    script=$(timeout 60 scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=\(.*\.sbatch\)\( .*\)\?$/\1/p')
    script=$(readlink -e -- "${script%%.sbatch *}" || readlink -e -- "${script%%.sbatch *}.sbatch") || return
    [[ -f ${script%/*}/pilotage && -x ${script%/*}/pilotage ]] && echo "${script%/*}/pilotage"
}

set -- "$(launcher_beside_script || type -P pilotage)" run "$@"
if [[ -z $1 ]]; then
    echo "pilotage.sbatch: found no pilotage beside this script or on PATH" >&2
    exit 3
fi

# With exec, Pilotage is the batch shell. It hears Slurm's SIGTERM itself, and the job lasts until it has
# cleaned up; a shell in between would die of that signal and end the job under it.
exec "$@"
