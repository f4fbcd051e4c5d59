"""python scenarios.py NAME LOCAL_CE plays one story in the working folder, and writes found.json."""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from grid import Grid, contacts, wait_until

WIDE = 'Tags = {"MultiProcessor"};'


def held(job):
    """A payload that runs until it is let go, or its agent is gone."""
    return f"""echo $$ > pid && mv pid pid-{job}
    while [ ! -e go ] && kill -0 {os.getpid()}; do sleep 0.05; done; touch done-{job}"""


def start_held(grid, job, attributes=""):
    grid.match(job, held(job), attributes)
    wait_until(Path(f"pid-{job}").exists)
    return psutil.Process(int(Path(f"pid-{job}").read_text()))


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def let_go():
    Path("go").touch()


def ending(grid):
    return {
        "finalize": "hangs" if hangs_in_finalize(grid.agent) else "returns",
        "rescheduled": grid.rescheduled,
        "states": grid.states,
        "unaccounted": sorted(grid.agent.jobs),
        "done": sorted(int(path.name[5:]) for path in Path().glob("done-*")),
    }


def hangs_in_finalize(agent):
    """Once the CE is shut down no result can come, so a thousand fruitless looks are as good as for ever."""
    check, looks = agent._checkSubmittedJobs, iter(range(1000))
    agent._checkSubmittedJobs = lambda: (next(looks), check())[1]
    try:
        agent.finalize()
    except StopIteration:
        return True
    return False


def killed_worker(local_ce):
    grid = Grid(local_ce)
    payloads = [start_held(grid, job) for job in (101, 102, 103)]
    # In both pools, the worker is the nearest Python process above the payload.
    worker = next(parent for parent in payloads[1].parents() if "python" in parent.exe())
    assert worker in psutil.Process().children(recursive=True)
    worker.send_signal(signal.SIGKILL)
    wait_until(lambda: grid.ce.getCEStatus()["RunningJobs"] < 3)
    orphan = not has_ended(payloads[1])
    let_go()
    wait_until(lambda: all(map(has_ended, payloads)) and not grid.ce.getCEStatus()["RunningJobs"])
    results = {task: result["OK"] for task, result in grid.ce.taskResults.items()}
    grid.match(104, "touch done-104")
    return {"results": results, "orphan": orphan} | ending(grid)


def endings(local_ce):
    grid = Grid(local_ce, processors=8)
    scripts = ["exit 0", "exit 255", "touch running-3; exit 2", "exit 4", "kill -9 $$", "exit 1"]
    for job, script in enumerate(scripts, 1):
        grid.match(job, script)
    grid.match(7, "touch done-7", f"NumberOfProcessors = 9; {WIDE}")
    return ending(grid) | {"left": os.listdir("job/Wrapper") + os.listdir(os.environ["TMPDIR"])}


def idle_agent(local_ce):
    grid = Grid(local_ce)
    grid.match(1, held(1) + "; exit 255")
    let_go()
    grid.wait_for_results(1)
    for _ in range(3):
        grid.agent.execute()
    return {"while_idle": list(grid.rescheduled)} | ending(grid)


def matched_again(local_ce):
    grid = Grid(local_ce, processors=2)
    first = start_held(grid, 1)
    grid.match(1, "while [ ! -e again ]; do sleep 0.05; done; exit 4")
    wait_until(lambda: has_ended(first))
    Path("again").touch()
    grid.wait_for_results(1)
    unread = grid.ce.taskResults["1"]
    grid.match(1, held(1) + "; exit 255")
    let_go()
    return {"unread": unread} | ending(grid)


def processors(local_ce):
    grid = Grid(local_ce, processors=6, settings={"/LocalSite/MultiProcessorStrategy": True})
    asked = [[each.get("RequiredTag") for each in grid.ce.getDescription()["Value"]]]
    start_held(grid, 1, "NumberOfProcessors = 4;")
    start_held(grid, 2, f"NumberOfProcessors = 2; {WIDE}")
    asked.append([each.get("RequiredTag") for each in grid.ce.getDescription()["Value"]])
    grid.match(3, "touch done-3", f"WholeNode = yes; {WIDE}")
    start_held(grid, 4, f"MinNumberOfProcessors = 2; MaxNumberOfProcessors = 8; {WIDE}")
    full = grid.agent.execute()["Value"]
    let_go()

    from DIRAC import gConfig
    from DIRAC.WorkloadManagementSystem.Utilities.JobParameters import getNumberOfJobProcessors

    gConfig.loadFile("pilot.cfg")
    granted = {job: int(getNumberOfJobProcessors(job)) for job in (1, 2, 4)}
    offered = [request["NumberOfProcessors"] for request in grid.requests]
    return {"asked": asked, "granted": granted, "offered": offered, "full": full} | ending(grid)


def proxy(local_ce):
    grid = Grid(local_ce, proxy="first", settings={"/Registry/ProxyCheckingPeriod": 1})

    from DIRAC.Core.Utilities.ThreadScheduler import gThreadScheduler

    gThreadScheduler.setMinValidPeriod(1)
    grid.ce._monitorProxy = lambda path: Path("seen").exists() and Path(path).write_text("renewed")
    grid.match(
        1,
        f"""echo $(stat -c %a $X509_USER_PROXY) $(cat $X509_USER_PROXY) $X509_USER_PROXY > seen.new
        mv seen.new seen
        until grep -q renewed $X509_USER_PROXY; do kill -0 {os.getpid()} || exit; sleep 0.05; done
        touch done-1""",
    )
    found = ending(grid)
    mode, content, path = Path("seen").read_text().split()
    return found | {"mode": mode, "content": content, "kept": os.path.exists(path)}


def bad_submissions(local_ce):
    grid = Grid(local_ce)
    Path("wrapper").write_text("#!/no/such/interpreter\n")
    answers = [
        grid.ce.submitJob("missing", "", jobDesc={"jobID": "1"}),
        grid.ce.submitJob("wrapper", "", jobDesc={"jobID": "2"}),
        grid.ce.submitJob("missing", "", jobDesc={"jobID": "3"}, mpTag=True, numberOfProcessors="many"),
    ]
    results = grid.ce.shutdown()["Value"]
    return {"answers": answers, "errors": {task: result["Message"] for task, result in results.items()}}


def one_job(local_ce):
    grid = Grid(local_ce)
    cycle = grid.match(1, "touch done-1")

    from DIRAC.Core.Utilities.Extensions import extensionsByPriority

    return ending(grid) | {
        "cycle": cycle.get("Message"),
        "extensions": extensionsByPriority(),
        "ours": sorted(name for name in sys.modules if name.startswith("pilotage")),
        "installed_at": getattr(sys.modules.get("pilotage"), "__file__", None),
    }


if __name__ == "__main__":
    found = globals()[sys.argv[1]](sys.argv[2])
    assert not contacts, contacts
    Path("found.json").write_text(json.dumps(found))
