"""Programs, inputs and results that a job names only indirectly."""

import os
import shutil

import pytest

from pilotage import InputError

SH = "#!/bin/sh\n"


def assert_follows(project, line, edited):
    assert [project.lines(line) for _ in range(2)] == [[1], []]
    with open(edited, "a") as file:
        file.write("# mended\n")
    assert [project.lines(line) for _ in range(2)] == [[1], []]


def test_a_job_that_makes_its_folder_follows_what_lies_above_it(project):
    line = "mkdir -p r && cd r && ../sim ../in > out"
    project.write("sim", SH + "cat $1\n")
    project.write("in", "data\n")
    for edited in ("sim", "in"):
        assert_follows(project, line, edited)
        shutil.rmtree("r")
    project.lines(line)
    os.remove("in")
    assert project.lines(line) == []
    project.write("sim", SH)
    with pytest.raises(InputError, match="for lack of in"):
        project.lines(line)
    assert project.read("r/out") == "data\n# mended\n"


@pytest.mark.parametrize(
    ("line", "edited", "other"),
    [
        ("mkdir -p link/r; cd link/r; cat ../../in", "far/in", "in"),
        ("cd link; cd ..; cat in", "in", "far/in"),
    ],
)
def test_the_way_up_from_a_linked_folder_is_the_one_that_the_job_took(project, line, edited, other):
    for name in ("in", "far/in", "far/deep/file"):
        project.write(name, "")
    os.symlink("far/deep", "link")
    assert_follows(project, line, edited)
    project.write(other, "new")
    assert project.lines(line) == []
