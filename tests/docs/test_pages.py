"""Each page is followed from top to bottom, and its commands must print what it shows.

With UPDATE_MANUAL=1, what they print replaces what a page shows wrongly.
"""

import os
import shlex
import shutil
import sys
from contextlib import closing

import pytest

from commands import COMMAND
from manual import PAGES, PYTHON, ROOT, SHELL, Shell, blocks, is_same_output

EXAMPLES = [block for page in PAGES for block in blocks(page) if block.language in SHELL | PYTHON]
FOLLOWED = [page for page in PAGES if any(block.is_followed for block in blocks(page))]


@pytest.fixture
def home(tmp_path):
    """With a checkout in ~/pilotage, and a copy of the example study in ~/study."""
    home = tmp_path.resolve()
    shutil.copytree(ROOT / "configs", home / "pilotage/configs")
    shutil.copytree(ROOT / "configs/examples/study", home / "study")
    (home / "pilotage/bin").mkdir()
    for script in ROOT.glob("bin/*.sbatch"):
        shutil.copy(script, home / "pilotage/bin")
    add_command(home, "pilotage", *COMMAND)
    add_command(home, "python", sys.executable)
    return home


def add_command(home, name, *words):
    path = home / "pilotage/bin" / name
    path.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    path.chmod(0o755)


def open_shell(needs, home, request):
    if "slurm" in needs:
        env, host = request.getfixturevalue("slurm").env, "login"
    else:
        offer = {"NAME": "laptop", "CPUS": "4", "MEM": "8G", "GPUS": "2" if "gpus" in needs else "0"}
        env, host = os.environ | {f"PILOTAGE_CONFIG_{name}": offer[name] for name in offer}, "laptop"
    env["PATH"] = f"{home}/pilotage/bin:{env['PATH']}"
    if "apptainer" in needs:
        apptainer = request.getfixturevalue("apptainer")
        env["PATH"] += f":{apptainer.executable.parent}"
        (home / "study/tools.sif").symlink_to(apptainer.image)
    if "mpi" in needs:
        if not (compiler := shutil.which("mpicc.mpich")):
            pytest.skip("needs MPICH: run tests/testbed/install as root")
        add_command(home, "mpicc", compiler)
        env |= {"UCX_NET_DEVICES": "lo", "FI_TCP_IFACE": "lo"}
    env.pop("CUDA_VISIBLE_DEVICES", None)
    return Shell(home / "study", env | {"HOME": str(home), "LC_ALL": "C.UTF-8"}, host)


def follow(page, shell, folder):
    """Yields each command that printed something else, with what it printed."""
    for block in filter(lambda block: block.is_followed, blocks(page)):
        if "first" in block.marks:
            assert shell.run(block.marks["first"])[0] == 0, block
        if "file" in block.marks:
            (folder / block.marks["file"]).write_text(block.text)
            continue
        for command in block.commands:
            exit_code, printed = shell.run(command.line)
            assert exit_code == command.exit_code, f"{block}: {command.line}\n{printed}"
            if not is_same_output(command.output, printed, "in any order" in block.marks):
                yield command, printed


@pytest.mark.parametrize("page", FOLLOWED)
def test_the_page_shows_what_its_commands_print(page, home, request):
    needs = {need for block in blocks(page) for need in block.marks.get("needs", "").split()}
    with closing(open_shell(needs, home, request)) as shell:
        try:
            wrong = list(follow(page, shell, home / "study"))
        finally:
            if "matcher start" in PAGES[page]:
                shell.run("pilotage matcher stop")
    if wrong and os.environ.get("UPDATE_MANUAL"):
        text = PAGES[page]
        for command, printed in reversed(wrong):
            text = text[: command.span[0]] + printed + text[command.span[1] :]
        (ROOT / page).write_text(text)
    report = [f"$ {command.line}\nshown:\n{command.output}printed:\n{printed}" for command, printed in wrong]
    assert not wrong, "\n".join(report)


@pytest.mark.parametrize("block", EXAMPLES, ids=str)
def test_each_example_is_run_or_says_why_not(block):
    if "run by" in block.marks:
        assert block.page in (ROOT / block.marks["run by"]).read_text(), "that test does not read this page"
    elif "file" in block.marks:
        typed = [
            command.line for other in blocks(block.page) if other.is_followed for command in other.commands
        ]
        assert any(block.marks["file"] in line for line in typed), "no command uses this file"
    elif block.is_followed:
        assert block.text.startswith("$ ")
    else:
        assert block.marks.get("not run"), (
            "make it a console block, or put <!-- not run: REASON --> before it"
        )


@pytest.mark.parametrize("page", PAGES)
def test_each_block_is_found_and_names_its_language(page):
    assert 2 * len(blocks(page)) == sum(line.lstrip().startswith("```") for line in PAGES[page].splitlines())
    assert [str(block) for block in blocks(page) if not block.language] == []


@pytest.mark.parametrize(
    ("shown", "printed", "is_same"),
    [
        ("4 jobs in 0.5s: 4 Done.\n", "4 jobs in 1m2s: 4 Done.\n", True),
        ("4 jobs in 0.5s: 4 Done.\n", "4 jobs in 0.5s: 3 Done.\n", False),
        ("job 3 ran on n1\n", "job 3 ran on n2\n", True),
        ("job 3 ran on n1\n", "job 4 ran on n1\n", False),
        ("a\n...\nd\n", "a\nb\nc\nd\n", True),
        ("a\n...\nd\n", "a\nb\nc\n", False),
        ("a\nb\n", "b\na\n", False),
        ("", "a warning\n", False),
    ],
)
def test_only_what_varies_between_runs_is_ignored(shown, printed, is_same):
    assert is_same_output(shown, printed) == is_same
