"""Coverage-guided fuzzing of every reader. Install atheris in an environment of its own, then:

    PYTHONPATH=$(echo .venv/lib/*/site-packages) ENV/bin/python tests/inputs/fuzz.py -max_total_time=600

Arguments go to libFuzzer. An input's first byte picks the reader. test_fuzz.py gives `check` to Hypothesis.
"""

import os
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "configs/examples"
SEEDS = [
    ("in.txt", b"#!/bin/bash\necho 'a # b' \\\n c $LAUNCHER_JID\ncd a; b &\nwait\ncat <<<E\n"),
    ("in.txt", b"#DISBATCH PREFIX a \n#DISBATCH REPEAT 2 start 1 step 2 b\n#DISBATCH BARRIER CHECK\nc\n"),
    ("in.txt", b"#SWARM -t 2 -g 1.5 --time=1-2:03 --gres gpu:2 -m a,b -J n --maxrunning 2\na\n"),
    ("in.txt", b"#!/bin/sh\n#SBATCH -a 1-9:2,4%2 -J 'a b' -t 1-2:3 --mem=1G -n3 -N2 -G a:2 # c\na\n"),
    ("in.txt", b"#!/bin/sh\n#SBATCH --signal=B:USR1@9 --export=A,B=1 -o %A\\%a -d afterok:1_2 --nice\n"),
    ("each", b"in/a.tar.gz\n# b\nc d\n"),
    ("table", b'sep=;\nTitle\n#a;n\nA;"n";c d\n"x ""y""";1;3\n;;\n# z;2;3\n'),
    ("words", b"array=1-9:2,12\ncpus=0.5\nmem=4GiB\ntime=1h30m\nenv=A={index}\ncheckpoint_signal=USR1@5m"),
    ("words", b"param=n=1,2\nranks={n}\ncwd=~/{n}\nbind=a:/b:ro\nresource=a=1\nafter=1-3\nname=\\{n}"),
    ("in.toml", b'grace = "3s"\nwalltime = 01:30:00\ntags = ["a"]\npin = false\n[resources]\nb = 2\n'),
    ("in.yaml", b"x-a: &a {cpus: 2}\ndefaults: {time: 1:30:00}\njobs:\n  b: {<<: *a, run: [c], ranks: 2}\n"),
    *(("in.yaml", (EXAMPLES / f"{name}.yaml").read_bytes()) for name in ("workflow", "pod", "mpijob")),
    ("in.jdl", (EXAMPLES / "job.jdl").read_bytes().replace(b'"tasks.txt"', b'"in.jdl"')),
    ("in.jdl", b'Executable="a";Arguments="%s %(x)s";Parameters=3;ParameterStep=2;Parameters.x={1,2,3};'),
]
READERS = list(dict(SEEDS))


def check(reader, content):
    """Any content gives jobs that can be sent and shown, or an explanation. Writes in the working folder."""
    from msgspec import msgpack, structs

    from pilotage.cli.render.plan import plan_lines
    from pilotage.core.errors import InputError
    from pilotage.core.model.spec import Stage
    from pilotage.submit.resume.plan import ResumePlan

    Path(reader).write_bytes(content)
    try:
        work = read(reader, content)
    except InputError as error:
        assert str(error)
        return
    if work is not None:
        plan = ResumePlan([], [[] for _ in work.stages])
        assert all(line.lstrip("\n").isprintable() for line in plan_lines(work, None, plan))
        stages = [structs.replace(stage, rows=list(stage.rows)) for stage in work.stages]
        assert sum(map(len, msgpack.decode(msgpack.encode(stages), type=list[Stage])))


def read(reader, content):
    from pilotage.core.model.settings import Settings
    from pilotage.inputs import work
    from pilotage.inputs.options.job_options import job_options
    from pilotage.inputs.settings import load_settings

    if reader == "in.toml":
        load_settings({}, Path(reader), {})
        return None
    if reader == "words":
        values = dict(line.partition("=")[::2] for line in os.fsdecode(content).split("\n"))
        array, param = values.pop("array", "1"), values.pop("param", None)
        command, options = ["echo", values.get("name", "")], job_options(values, Settings())
        return (
            work.sweep_work(command, options, params=[param])
            if param
            else work.array_work(array, command, options)
        )
    options = job_options({}, Settings())
    if reader == "each":
        return work.each_work(reader, ["sh", "-c", "echo {} {stem}"], options)
    if reader == "table":
        return work.table_work(reader, ["sh", "-c", "echo {a} $c_d"], options.updated({"cpus": "{n}"}))
    return work.file_work(reader, options)


def main():
    import atheris

    folder = Path(tempfile.mkdtemp(prefix="fuzz-"))
    print(f"The corpus and the findings are in {folder}", file=sys.stderr)
    os.chdir(folder)
    Path("corpus").mkdir()
    with atheris.instrument_imports(include=["pilotage"], enable_loader_override=False):
        for number, (reader, content) in enumerate(SEEDS):
            check(reader, content)
            Path(f"corpus/seed-{number}").write_bytes(bytes([READERS.index(reader)]) + content)
    atheris.Setup(
        [sys.argv[0], "corpus", "-timeout=30", *sys.argv[1:]],
        lambda data: check(READERS[data[0] % len(READERS)], data[1:]) if data else None,
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main()
