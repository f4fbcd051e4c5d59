"""Programs, inputs and results that a job names only indirectly."""

import os
import shutil
import sys
import venv

import pytest

from pilotage import InputError
from pilotage.core.footprint.files import prefixes

SH = "#!/bin/sh\n"
PYTHON = f"{sys.executable} -S"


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


@pytest.mark.parametrize(
    ("script", "text", "edited"),
    [
        ("job.py", 'subprocess.run(["./sim", "1"])', "sim"),
        ("job.py", 'os.system(f"nice ./csim {1}")', "csim"),
        ("job.py", 'subprocess.run([os.path.join(os.getcwd(), "sim")])', "sim"),
        ("job.py", 'os.makedirs("r", exist_ok=True); subprocess.run("../sim", cwd="r")', "sim"),
        ("job.py", 'subprocess.check_call(["own-tool", "1"])', "bin/own-tool"),
        ("job.sh", "mkdir -p run$1; cd run$1\n../sim", "sim"),
        ("job.sh", "mkdir -p $1; cd $1\n../sim", "sim"),
        ("job.sh", "d=runs/$PILOTAGE_INDEX; mkdir -p $d; cd $d\n../../sim", "sim"),
        ("scripts/job.sh", 'cd "$(dirname "$0")/.."\n./sim', "sim"),
        ("bin/a/job.sh", 'cd "$(dirname "$(readlink -f "$0")")/.."\n./own-tool', "bin/own-tool"),
        ("job.sh", f"{PYTHON} - 1 <<EOF >out\nprint('a')\nimport h\nEOF", "h.py"),
        ("job.sh", "sh <<'EOF'\n./sim\nEOF", "sim"),
        ("job.sh", f"{PYTHON} <m.py", "h.py"),
        ("job.sh", f"{PYTHON} -m cProfile -o /dev/null m.py", "h.py"),
        ("job.sh", f"{PYTHON} -m cProfile -o /dev/null -m m", "h.py"),
    ],
)
def test_what_a_script_runs_is_followed(project, monkeypatch, script, text, edited):
    for name, content in {"sim": SH, "bin/own-tool": SH, "m.py": "import h\n", "h.py": ""}.items():
        project.write(name, content)
    shutil.copy(shutil.which("true"), "csim")
    monkeypatch.setenv("PATH", f"{project.folder}/bin:{os.environ['PATH']}")
    start = f"#!{PYTHON}\nimport os, subprocess\n" if script.endswith(".py") else SH + "set -e\n"
    project.write(script, f"{start}{text}\n")
    assert_follows(project, f"./{script} 1", edited)


def test_a_file_that_a_script_writes_is_no_program_even_if_it_is_executable(project):
    project.write("job.py", 'import os\nos.system("true")\nopen("log", "a").write("ran")\n')
    project.write("log", "")
    os.chmod("log", 0o755)
    assert [project.lines(f"{PYTHON} job.py") for _ in range(2)] == [[1], []]


@pytest.mark.parametrize(
    ("line", "name", "text"),
    [
        (".venv/bin/python m.py", "own.pth", "{}/src\n"),
        (".venv/bin/tool", "own.pth", "# a remark\n../../../../src\n"),
        (". .venv/bin/activate; python m.py", "own.pth", "{}/src\n"),
        (
            ".venv/bin/python -c 'if 0: import own'",
            "__editable___own_finder.py",
            "MAPPING: dict[str, str] = {{'own': '{}/src/own'}}\n",
        ),
    ],
)
def test_an_editable_install_is_the_users_code(project, line, name, text):
    venv.create(".venv", symlinks=True)
    (site,) = project.folder.glob(".venv/lib/python*/site-packages")
    project.write(site / name, text.format(project.folder))
    project.write(".venv/bin/tool", f"#!{project.folder}/.venv/bin/python\nimport own\n")
    project.write("m.py", "import own\n")
    project.write("src/own/__init__.py", "")
    assert_follows(project, line, "src/own/__init__.py")


@pytest.mark.parametrize(
    "command", ["cat in/$(printf %03d {index}).txt", "f=in/00{index}.fq; cat ${f%.fq}.txt"]
)
def test_an_input_whose_name_is_made_from_the_index_is_followed(project, command):
    for name in ("in/001.txt", "in/002.txt"):
        project.write(name, "old")
    work = "array", "1-2", ["bash", "-c", command]
    project.run(*work)
    project.write("in/002.txt", "new")
    assert [project.run(*work) for _ in range(2)] == [[2], []]


@pytest.mark.filterwarnings("ignore:.*OutputSandbox goes to")
def test_a_jdl_jobs_output_sandbox_is_its_result(project):
    project.write("j[1].jdl", 'Executable = touch; Arguments = "a b"; OutputSandbox = {a, b}; JobName = j;')
    results = project.folder / "j[1].output"
    for change in (lambda: None, lambda: next(results.glob("*/a")).unlink(), lambda: shutil.rmtree(results)):
        change()
        assert [project.run("file", "j[1].jdl") for _ in range(2)] == [["j"], []]


@pytest.mark.parametrize("prefix", ["out/s", "s"])
def test_files_that_appear_under_a_named_prefix_are_results(project, prefix):
    work = "array", "1,10", ["./al", "{index}", prefix + "{index}"]
    for comment in ("", "# The second time, the results are overwritten in place."):
        project.write("al", f"{SH}mkdir -p out; echo $1 >$2.bam\n{comment}\n")
        assert [project.run(*work) for _ in range(2)] == [[1, 10], []]
    os.remove(f"{prefix}10.bam")
    assert [project.run(*work) for _ in range(2)] == [[10], []]
    shutil.rmtree("out")
    assert project.run(*work) == ([1, 10] if "/" in prefix else [])


def test_the_loss_of_a_large_folder_of_results_is_seen_and_that_of_data_is_none(project):
    project.write("al", SH + "mkdir -p out; echo >$2.bam; cd out; seq 600 | xargs touch\n")
    project.write("index/genome.a", "")
    work = "array", "1-3", ["./al", "index/genome", "out/s{index}"]
    assert [project.run(*work, max_running=1) for _ in range(2)] == [[1, 2, 3], []]
    shutil.rmtree("out")
    assert project.run(*work, max_running=1) == [1, 2, 3]
    shutil.rmtree("index")
    assert project.run(*work) == []


def test_a_large_folder_is_listed_once(tmp_path, monkeypatch):
    for number in range(501):
        (tmp_path / str(number)).touch()
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    for name in (b"/s1", b"/s2"):
        list(prefixes.Prefixes([bytes(tmp_path) + name], b"/w").results(()))
    assert listed == [bytes(tmp_path)]
