"""Unchanged work that is run twice reruns nothing, whatever its jobs write."""

import os
import tempfile
from contextlib import chdir

from hypothesis import example, given, settings
from hypothesis import strategies as st

from project import Project

ACTIONS = [
    "cat {a}",
    "cat {a} > {b}",
    "cat * > {b}",
    "tr 0-9 1-90 < {a} > new; mv new {a}",
    "echo $RANDOM > {a}",
    "echo $RANDOM >> {a}",
    "touch {a}",
    "sed -i s/^/x/ {a}",
    "sort -o {b} {a}",
    "cp {a} {b}",
    "mv {a} {b}",
    "gzip -f {a}",
    "rm -f {a}",
    "rm -f ./*.dat",
    "rm -rf sub",
    "mkdir -p sub; date +%N > sub/made",
    "echo $RANDOM > $(echo {a})",
    "echo $RANDOM > $TMPDIR/{a}",
    "echo 'date' > made.sh; sh made.sh",
    "./read sub",
    "./fill sub",
    "rm -f sub/*",
    "./change {a}",
    "./read {a}",
    "./scribble",
    "./tidy",
    "./prefix a",
    "./prefix sub/a",
    "mkdir -p sub; cd sub; ../change ../{a}",
]
SCRIPTS = {
    "change": 'date +%N >> "$1"',
    "read": 'cat "$1"',
    "fill": 'mkdir -p "$1"; date +%N > "$1/$$"',
    "scribble": "date +%N | tee a.dat >> b.dat",
    "prefix": 'date +%N > "$1.tmp"; mv "$1.tmp" "$1.dat"',
    "tidy": "rm -f ?.dat",
}

names = st.sampled_from(["a.dat", "b.dat", "c.dat"])
actions = st.builds(lambda action, a, b: action.format(a=a, b=b), st.sampled_from(ACTIONS), names, names)
lines = st.lists(actions, min_size=1, max_size=2).map("; ".join)


@settings(max_examples=settings.default.max_examples * 3)
@given(st.lists(lines, min_size=1, max_size=5), st.sampled_from(["in turn", "at once", "chained"]))
@example(["cat a.dat", "./scribble"], "chained")
@example(["cat <a.dat; sleep 0.1", "./scribble"], "at once")
@example(["cat <a.dat; sed -i s/^/x/ *.dat", "cat <b.dat; date >$(echo b.dat)"], "in turn")
@example(["echo 1 > c.dat", "./tidy", "touch b.dat"], "chained")
@example(["./tidy; echo 1 > c.dat", "./tidy; cat a.dat"], "in turn")
@example(["./read a.dat", "./change a.dat", "./read a.dat"], "in turn")
def test_a_second_run_keeps_every_job(service, tmp_path_factory, lines, order):
    jobs = {
        f"job{at}": {"run": f"{line}; true", "after": [f"job{at - 1}"] if at and order == "chained" else None}
        for at, line in enumerate(lines)
    }
    options = {"max_running": 1} if order == "in turn" else {}
    with chdir(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp())):
        project = Project(service, os.getcwd())
        for name in ("a.dat", "b.dat", "sub/old"):
            project.write(name, name)
        for name, text in SCRIPTS.items():
            project.write(name, f"#!/bin/sh\n{text}\n")
        assert len(project.run("workflow", jobs, **options)) == len(lines)
        assert project.run("workflow", jobs, **options) == [], project.notes
