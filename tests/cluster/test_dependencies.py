"""The same `--dependency` lets the same jobs run under Slurm and under the matcher."""

from contextlib import closing

from matcher_rig import World
from waiting import wait_until

# By name: the indices of an array, and those that fail. A single job counts as index 0.
SOURCES = {"good": (None, []), "bad": (None, [0]), "goods": ((1, 2), []), "mixed": ((1, 3), [2])}
KINDS = ("after", "afterany", "afterok", "afternotok", "aftercorr")
CASES = [
    *((f"{kind}:{{{source}}}", None) for kind in KINDS for source in SOURCES),
    ("{bad}", None),
    ("afterok:{mixed}_1", None),
    ("afterok:{mixed}_2", None),
    ("afterok:{good}:{bad}", None),
    ("afterok:{good},afternotok:{bad}", None),
    ("afterok:{bad}?afterok:{good}", None),
    ("afterok:{bad}:{good}?afternotok:{good}", None),
    ("afterok:{bad}?afternotok:{good}", None),
    ("aftercorr:{goods}", (1, 3)),
    ("aftercorr:{mixed}", (1, 4)),
    ("aftercorr:{good}", (1, 2)),
    ("aftercorr:{bad}", (1, 2)),
    ("singleton", (1, 2)),
]


def ran_under_slurm(slurm, folder):
    def sbatch(script, array, *options):
        return slurm.sbatch(script, *options, *["--array={}-{}".format(*array)] if array else [], cwd=folder)

    index = "${SLURM_ARRAY_TASK_ID:-0}"
    ids = {
        name: sbatch(f"[[ ! '{failing}' =~ {index} ]]", array, "--hold")
        for name, (array, failing) in SOURCES.items()
    }
    for case, (text, array) in enumerate(CASES):
        options = f"--dependency={text.format(**ids)}", "--kill-on-invalid-dep=yes", f"--job-name={case}"
        sbatch(f"touch {case}.{index}", array, *options)
    slurm.run("scontrol", "release", ",".join(ids.values()))
    wait_until(lambda: not slurm.run("squeue", "--noheader"), 120, "Slurm's queue to empty")
    return {tuple(map(int, path.name.split("."))) for path in folder.iterdir()}


def ran_under_us(world):
    def sbatch(text, array, name):
        return world.sbatch(text, name=name, indices=array and ((array[0], array[1] + 1, 1),))

    ids = {name: sbatch("", array, name) for name, (array, _) in SOURCES.items()}
    for case, (text, array) in enumerate(CASES):
        sbatch(text.format(**ids), array, str(case))
    pilot, ran = world.pilot("a"), set()
    while pilot.held:
        grant = next(iter(pilot.held.values()))
        name = world.machine.jobs.part(grant.part).part.template.name[0].decode()
        job, index = grant.key[0], grant.index or 0
        if name not in SOURCES:
            ran.add((int(name), index))
        (pilot.fail if name in SOURCES and index in SOURCES[name][1] else pilot.finish)(job)
    assert "Blocked" not in world.counts()
    return ran


def test_the_same_jobs_run(slurm, tmp_path):
    with closing((world := World()).connection):
        ours, theirs = ran_under_us(world), ran_under_slurm(slurm, tmp_path)
    assert {(CASES[case], index) for case, index in ours} == {(CASES[case], index) for case, index in theirs}
