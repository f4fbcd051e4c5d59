"""The table of results."""

import os
import platform
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

from cases import Case
from contenders import HYPERQUEUE, HYPERQUEUE_VERSION, XARGS


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{len(os.sched_getaffinity(0))} CPUs ({model[1] if model else platform.machine()}), "
        f"Python {platform.python_version()}, load {os.getloadavg()[0]:.1f} at the start.\n"
        f"Start-up is included for all but HyperQueue {HYPERQUEUE_VERSION}. "
        "Ratios are taken within each run; spreads are from least to most."
    )


def format_table(case: Case, rates: Mapping[str, Sequence[float]]) -> str:
    """`rates` holds each contender's jobs per second, run by run."""
    baselines = [peer.name for peer in (HYPERQUEUE, XARGS) if peer.name in rates]
    rows = [["", "jobs/s", *(f"times {name}" for name in baselines)]]
    rows[0] += ["utilisation"] if case.job_seconds else []
    for name, own in rates.items():
        row = [name, _summarise(own, ",.0f")]
        for baseline in baselines:
            row.append(_summarise([a / b for a, b in zip(own, rates[baseline], strict=True)], ".2f"))
        if case.job_seconds:
            row.append(_summarise([rate * case.job_seconds / case.slots for rate in own], ".1%"))
        rows.append(row)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([f"{case.jobs:,} x {shlex.join(case.command)} on {case.slots} slots", *lines])


def _summarise(values: Sequence[float], style: str) -> str:
    return f"{median(values):{style}} ({min(values):{style}} to {max(values):{style}})"
