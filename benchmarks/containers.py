#!/usr/bin/env python3
"""Measure what Pilotage adds to a bare `apptainer exec IMAGE true`, in interleaved runs."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from report import describe_machine

CHECKOUT = Path(__file__).resolve().parents[1]


def seconds(argv: list[str], stdin: str) -> float:
    environ = {
        name: value for name, value in os.environ.items() if not name.startswith(("PILOTAGE_", "SLURM"))
    }
    environ["PATH"] += f":{CHECKOUT}/build/apptainer/bin"
    with tempfile.TemporaryDirectory(prefix="pilotage-benchmark-") as folder:
        start = time.perf_counter()
        done = subprocess.run(argv, input=stdin, cwd=folder, env=environ, capture_output=True, text=True)
        elapsed = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{argv[0]} exited with {done.returncode}:\n{done.stderr}")
    return elapsed


def bare(image: str, jobs: int, slots: int) -> float:
    return seconds(["xargs", f"-P{slots}", "-I{}", "apptainer", "exec", image, "true"], "job\n" * jobs)


def pilotage(image: str, jobs: int, slots: int) -> float:
    run = [f"{CHECKOUT}/bin/pilotage", "run", f"-j{slots}", "--image", image, "--array", f"1-{jobs}"]
    return seconds([*run, "--", "true"], "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", default=f"{CHECKOUT}/build/images/busybox.sif", help="default: the tests'")
    parser.add_argument("--jobs", type=int, default=100, help="jobs per run (default: 100)")
    parser.add_argument("--runs", type=int, default=5, help="runs of each (default: 5)")
    parser.add_argument("--slots", type=int, default=2, help="jobs at once (default: 2)")
    arguments = parser.parse_args()
    image, jobs, slots = os.path.abspath(arguments.image), arguments.jobs, arguments.slots
    print(describe_machine().splitlines()[0])
    times: dict[object, list[float]] = {bare: [], pilotage: []}
    for contender in (bare, pilotage):
        contender(image, 1, 1)  # Installs and fills caches, off the clock.
    for run in range(arguments.runs):
        for contender in (pilotage, bare) if run % 2 else (bare, pilotage):
            times[contender].append(contender(image, jobs, slots) * slots / jobs)
    added = [ours / theirs - 1 for ours, theirs in zip(times[pilotage], times[bare], strict=True)]
    print(f"apptainer exec: {median(times[bare]) * 1000:.0f} ms per job")
    print(f"pilotage run:   {median(times[pilotage]) * 1000:.0f} ms per job, its start-up included")
    print(f"added:          {median(added):.1%} ({min(added):.1%} to {max(added):.1%})")


if __name__ == "__main__":
    main()
