from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pilotage.core.errors import InputError
from pilotage.core.model.spec import Dependencies
from pilotage.inputs.formats.workflow.ordering import CycleError, dependency_order
from pilotage.inputs.text.yaml_text import parse_documents
from pilotage.inputs.work import file_work

EXAMPLE = Path(__file__).resolve().parents[2] / "configs/examples/workflow.yaml"


@pytest.fixture
def read(saved, options):
    return lambda text, **values: file_work(saved("w.yaml", text), options(**values))


def test_the_example_gives_stages_and_a_gang(options, spelt_out):
    work = file_work(EXAMPLE, options())
    assert [(stage.label, len(stage), stage.dependencies) for stage in work.stages] == [
        ("prepare", 1, Dependencies()),
        ("simulate", 4, Dependencies(after=(0,))),
        ("analyse", 4, Dependencies(after_each=(1,))),
        ("train", 1, Dependencies(after=(2,))),
        ("tidy", 1, Dependencies(after_any=(3,))),
    ]
    assert [blanks.fill(template.name) for template, blanks in spelt_out(work)[:2]] == [
        b"prepare",
        b"simulate[1]",
    ]
    worker, launcher = work.stages[3].template.roles
    assert (worker.replicas, worker.resources.cpus, worker.ready[:7]) == (2, 500, b"test -e")
    assert (launcher.after, launcher.leader, launcher.resources.cpus) == (("worker",), True, 0)


def test_stages_come_after_what_they_wait_for(read):
    stages = read("jobs:\n  c: {run: x, after: b}\n  a: x\n  b: {run: x, after: [a]}\n", after="5").stages
    assert [(stage.label, stage.dependencies.after) for stage in stages] == [
        ("a", ()),
        ("b", (0,)),
        ("c", (1,)),
    ]
    assert stages[0].dependencies.after_ids == [(5, 6)]


def test_scalars_mean_what_was_typed(read, commands, variables):
    work = read(
        "jobs:\n  no: {run: yes, time: 1:30:00, array: 7, env: {A: 007, B: 1.10, C: off, D: }}\n"
        "  2: {run: [echo, 010, {index}], array: [1, 3-4]}\n"
    )
    assert commands(work) == ["yes", "echo 010 1", "echo 010 3", "echo 010 4"]
    assert variables(work)[0] == {"A": "007", "B": "1.10", "C": "off", "D": ""}
    assert (work.stages[0].template.needs.time, work.stages[0].indices) == (5400, ((7, 8, 1),))


def test_options_come_from_the_job_then_the_defaults_then_the_command_line(read):
    text = "x-big: &big {cpus: 8}\ndefaults: {retries: 2}\nmax_running: 3\n"
    text += "jobs:\n  a: x\n  b: {<<: *big, run: x, retries: 5}"
    work = read(text, cpus=2, retries=1, max_failures=9)
    templates = [stage.template for stage in work.stages]
    assert [(each.needs.resources.cpus, each.policy.retries) for each in templates] == [(2000, 2), (8000, 5)]
    assert (work.max_running, work.max_failures) == (3, 9)


def test_none_switches_a_default_image_off(read):
    work = read(
        "defaults: {image: /a.sif}\n"
        "jobs:\n"
        "  inside: x\n"
        "  outside: {run: x, image: none}\n"
        "  named: {run: x, image: ./none}\n"
        "  mixed: {gang: {a: x, b: {run: x, image: none}}}\n"
    )
    inside, outside, named, mixed = (stage.template for stage in work.stages)
    assert (inside.program.image, outside.program.image) == (b"/a.sif", None)
    assert named.program.image.endswith(b"/none")
    assert [role.program.image for role in mixed.roles] == [b"/a.sif", None]


def test_bytes_of_a_legacy_encoding_arrive_intact(read):
    [stage] = read(b"jobs:\r\n  caf\xe9: {run: cat caf\xe9\x85 \xc3\xa9}\r\n").stages
    assert (stage.template.program.line, stage.template.name) == (
        (b"cat caf\xe9\x85 \xc3\xa9",),
        (b"caf\xe9",),
    )


def test_a_long_chain_needs_no_recursion(read):
    links = "".join(f"  j{at}: {{run: x, after: j{at + 1}}}\n" for at in range(20_000))
    stages = read(f"jobs:\n{links}  j20000: x").stages
    assert (stages[0].label, stages[-1].label, stages[-1].dependencies.after) == ("j20000", "j0", (19_999,))


BOMB = "x-0: &a0 [x, x, x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("jobs:\n  a: {run: x, after: b}\n  b: {run: x, after_any: a}", "line 2: .*cycle: a -> b -> a"),
        (
            "jobs:\n  prepare: x\n  b:\n    run: x\n    after: [prepar]",
            "line 5: job 'b'.*did you mean 'prepare'",
        ),
        ("jobs:\n  a:\n    run: x\n    cpu: 2", "line 4: job 'a': unknown key 'cpu'; did you mean 'cpus'"),
        ("jobs:\n  a:\n    run: x\n  cpus: 4", "line 4: `cpus` is a key of a job, so indent it"),
        ("jobs:\n  a:\n    gang:\n      w: x\n      replicas: 4", "line 5: `replicas` is a key of a role"),
        ("jobs:\n  a:\n    run:\n    - make all\n    - make test", "line 3: .*'make all' would be a program"),
        ("kind:\xa0Pod\nspec: x", "line 1 has a no-break space"),
        ("job:\n  a: x", "line 1: .*did you mean 'jobs'"),
        ("jobs:\n  a: x\n  a: y", "line 3: .*'a' is given twice, first on line 2"),
        ("jobs:\n  a:\n    run: x\n    time: 90", "line 4: job 'a': time: .*ambiguous"),
        ("jobs:\n  a: {cpus: 1}", "line 2: job 'a' needs either"),
        ("jobs:\n  a: x {index}", "line 2: .*has no `array`"),
        (
            "jobs:\n  a: {run: x, array: 1-3}\n  b: {run: x, array: 1-4, after_each: a}",
            "line 3: .*do not line up",
        ),
        ("jobs:\n  a: {run: x, array: 1-3}\n  b: {run: x, array: 0-2, after_each: a}", "index 0 against 1"),
        ("jobs:\n  a: x\n  b: {run: x, array: 1-4, after_each: a}", "'a' is not an array"),
        (
            "jobs:\n  g:\n    gang:\n      a: {run: x, after: b}\n      b: {run: x, after: a}",
            "line 4: .*roles.*cycle",
        ),
        (
            "jobs:\n  g:\n    gang:\n      a: {run: x, leader: yes}\n      b: {run: x, leader: true}",
            "line 5: .*two leaders",
        ),
        ("jobs:\n  g: {gang: {a: {run: x, time: 1h}}}", "`time` is for the whole gang"),
        ("jobs:\n  g: {gang: {a: {run: x, after: g}}}", "unknown role 'g'"),
        ("jobs:\n  g: {gang: {a: {run: x, replicas: 0}}}", "role 'a': replicas"),
        ("jobs:\n  a:\n    run: ! grep x y", "line 3: .*for a tag"),
        ("jobs:\n  a:\n    run: echo a: b", "line 3: not valid YAML.*quotes"),
        ("jobs:\n\ta: x", "line 2: .*not tabs"),
        ("jobs:\n  a: \x1b", "line 2: .*control"),
        ('jobs:\n  a: "x\\0"', "line 2: .*NUL"),
        ("jobs: {a: x}\n---\njobs: {b: x}", "line 3: .*one document"),
        ("jobs:\n  a:\n    run:\xa0echo", "line 2: .*a plain space must follow `run:`"),
        ("jobs:\n  a:\n    run:\n      rm -r tmp\n      ./sim data", "line 3: .*run: YAML joins these lines"),
        (f"jobs:\n  a:\n    run: rm -r {'x' * 80}\n      ./sim data", "line 3: .*YAML joins these lines"),
        (f"jobs:\n  a:\n    run: rm -r {'x' * 80} y\n      sim data", "line 3: .*YAML joins these lines"),
        (
            f"jobs:\n  a:\n    run:\n      rm -r {'x' * 80}\n      sim data",
            "line 3: .*YAML joins these lines",
        ),
        ('jobs:\n  a: "rm -r tmp\n    ./sim data"', "line 2: .*YAML joins these lines"),
        ("jobs:\n  a: >\n    sim one\n    sim two\n  b: x", "line 2: .*YAML joins these lines"),
        ("jobs:\n  a: {run: x, env: {PATH: 'bin:$PATH'}}", "line 2: .*write `setup: export PATH="),
        ("jobs:\n  a:\n    run: x\n      cpus:4", "line 3: .*run: YAML joins these lines"),
        ("defaults:\n  setup:\n    ml a\n    ml b\njobs: {a: x}", "line 2: .*write `setup: .`"),
        ("jobs:\n  a: ./sim \\\n    --n 1", "line 2: .*would escape a space"),
        ("jobs:\n  a: >\n    ./sim \\\n    --n 1", "line 2: .*would escape a space"),
        ("jobs:\n  a: {run: x, env: {DEVICES: 0,1}}", "line 2: .*a comma ends the value of DEVICES"),
        ("jobs:", "no jobs"),
        ("# nothing", "only comments"),
        ("jobs: &a [*a]", "no earlier anchor"),
        pytest.param("jobs: " + "[" * 100_000, "line 1: .*nest", id="deep"),
        pytest.param("jobs: " + "[" * 101 + "]" * 101, "more than 100 deep", id="just too deep"),
        pytest.param(BOMB, "aliases expanded", id="aliases"),
    ],
)
def test_a_bad_workflow_is_refused_by_name_and_line(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_one_command_may_be_folded_over_lines(read, commands):
    long = "sim " + "word " * 40 + "end"
    text = "  b: sim\n    --n 1 &&\n    tidy\n  c: >\n    sim\n    data\n  d: >\n    sim \\\n      data\n"
    assert commands(read(yaml.safe_dump({"jobs": {"a": {"run": long}}}) + text)) == [
        long,
        "sim --n 1 && tidy",
        "sim data",
        "sim \\\n  data",
    ]


TREES = st.recursive(
    st.text(st.characters(max_codepoint=0xFFFF, exclude_categories=["Cs"]), max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("abc01", max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(st.lists(st.lists(TREES, max_size=2), min_size=1, max_size=2))
def test_the_loader_reads_back_what_pyyaml_writes(documents):
    assert [plain(node) for node in parse_documents(yaml.safe_dump_all(documents).encode(), "f")] == documents


KEYS = st.sampled_from(
    ["run", "run", "gang", "array", "after", "after_each", "cpus", "env", "ready", "a", "b"]
)
JOBS = st.recursive(
    st.sampled_from(["a", "b", "1-2", "", "{index}", None]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(suppress_health_check=list(HealthCheck))
@given(st.dictionaries(st.sampled_from("ab"), JOBS))
def test_any_workflow_gives_stages_or_a_line(read, jobs):
    try:
        assert len(read(yaml.safe_dump({"jobs": jobs})).stages) == len(jobs)
    except InputError as error:
        assert str(error).startswith("w.yaml, line ")


@given(st.lists(st.lists(st.integers(0, 4), max_size=2), min_size=5, max_size=5))
def test_an_order_respects_every_dependency_or_shows_a_cycle(waits_for):
    try:
        order = dependency_order(waits_for)
    except CycleError as error:
        assert all(
            b in waits_for[a] for a, b in zip(error.cycle, error.cycle[1:] + error.cycle[:1], strict=True)
        )
    else:
        assert all(order.index(b) < order.index(a) for a in range(5) for b in waits_for[a])


def plain(node):
    if isinstance(node.value, dict):
        return {key: plain(each) for key, each in node.value.items()}
    return list(map(plain, node.value)) if isinstance(node.value, list) else node.value
