"""JDL is read as its author meant it, or refused with its line."""

import re
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pilotage.core.errors import InputError
from pilotage.core.model.settings import Settings
from pilotage.inputs.formats.jdl.job import ATTRIBUTES
from pilotage.inputs.formats.jdl.syntax import parse
from pilotage.inputs.options.job_options import job_options
from pilotage.inputs.work import file_work
from pilotage.submit.resume.pairing.identity import identities

EXAMPLE = Path(__file__).resolve().parents[2] / "configs/examples/job.jdl"
ECHO = 'Executable = "echo";\n'


@pytest.fixture
def read(saved, options):
    return lambda text, **values: file_work(saved("job.jdl", text), options(**values))


def values_of(text):
    return {name: attribute.value for name, attribute in parse(text, "job.jdl").items()}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('A = "x; y[0] }";', "x; y[0] }"),
        ('[ A = "a]" ]', "a]"),
        ("[A=bare words]", "bare words"),
        ("[A = ${HOME}/x[0]]", "${HOME}/x[0]"),
        ('A = -c "echo; echo";', '-c "echo; echo"'),
        ("A = http://host/a#b // a comment\n;", "http://host/a#b"),
        ('# one\nA /* two; */ = "a # b // c /* d */" # three\n; // four', "a # b // c /* d */"),
        (r'A = "-c \"echo a\"; echo b";', '-c "echo a"; echo b'),
        ('A = "ends with \\";\nA = "C:\\";', "C:\\"),
        (r"""A = "printf 'a\n'";""", r"printf 'a\n'"),
        ('A = "one\n# dropped\n two";', "one two"),
        ('A = {"a b", c d, "e,f",\n  # a comment\n {g, h}, };', ("a b", "c d", "e,f", ("g", "h"))),
        ("A = {};", ()),
        ('A = "";', ""),
        ("A = 1; A = 2;;", "2"),
        ('A = other.X == "a" &&\n other.Y == 2;', 'other.X == "a" &&  other.Y == 2'),
    ],
)
def test_values(text, value):
    assert values_of(text) == {"A": value}


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        ('A = "x"\nB = 1;', 2, "a ; is missing"),
        ("A = x\nB = 1;", 2, "a ; is missing"),
        ('A = "x;\nB = "y";', 2, "not closed"),
        ('A = "-c "echo hi"";', 2, 'write a " inside a string as'),
        ("\nA = ;", 3, "A has no value"),
        ("A =\nB = 1;", 2, "A has no value"),
        ("A = echo a; echo b;", 2, "needs double quotes"),
        ('A = {"a",\n"b";', 2, "never closed"),
        ('A = {"a"\n"b"};', 2, "a , is missing"),
        ("A = {a\nb};", 2, "a , is missing"),
        ('A = "a", "b";', 2, "needs braces"),
        ("A = [B = 1;\n", 2, "never closed"),
        ("/* open\n\n", 2, "never closed"),
        ("A = \u201cx\u201d;", 2, "typographic quotes"),
        ("A = " + "{" * 5000, 2, "nested"),
        ('InputSandbox = {"LFN:/vo/user/a.dat"};', 2, "'LFN:/vo/user/a.dat' is in grid storage"),
        ('InputSandbox = "SB:SE|/a.tar";', 2, "'SB:SE|/a.tar' is in grid storage"),
        ('InputData = {"LFN:/vo/a"};', 2, "InputData: 'LFN:/vo/a' needs grid storage"),
        ('OutputData = "big.root";', 2, "use OutputSandbox"),
        ('InputSandbox = {"absent"};', 2, "'absent' does not exist"),
        ('InputSandbox = {"/bin/sh", "/usr/bin/sh"};', 2, "would get the same name"),
        ('OutputSandbox = {"../x"};', 2, "not a name inside"),
        ('StdOutput = "/tmp/x";', 2, "not a name inside"),
        ("Priority = 11;", 2, "from 0 to 10"),
        ("NumberOfProcessors = many;", 2, "not a whole number"),
        ("MinNumberOfProcessors = 4;\nMaxNumberOfProcessors = 2;", 3, "less than"),
        ("WholeNode = perhaps;", 2, "neither true nor false"),
        ("ExecutionEnvironment = {A};", 2, "not NAME=value"),
        ("ExecutionEnvironment = {A=%00};", 2, "not NAME=value"),
        ("Arguments = {a, b};", 2, "not a list"),
        ("Parameters = 0;", 2, "from 1 to"),
        ("Parameters = 99999999999;", 2, "from 1 to"),
        ("Parameters = 2.5;", 2, "the number of jobs"),
        ("Parameters = 2;\nParameterStep = x;", 3, "not a number"),
        ("Parameters = 5000;\nParameterFactor = 10;", 3, "outgrows"),
        ("Parameters = 2;\nParameters.x = {a};", 3, "its length is 1"),
        ("Parameters.x = {a};", 2, "needs Parameters too"),
        ("Parameters = 2;\nArguments = %(y)s;", 3, "needs Parameters.y"),
    ],
)
def test_errors_name_the_line(read, text, line, problem):
    with pytest.raises(InputError, match=f"^job.jdl, line {line}: .*{re.escape(problem)}"):
        read(ECHO + text)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("JobName = a;", "has no Executable"),
        ("executable = a;", "line 1: executable: did you mean Executable"),
        ("[Executable = a;]\n[Executable = b;]", "line 2: a file describes one job"),
    ],
)
def test_a_file_is_one_job_with_an_executable(read, text, problem):
    with pytest.raises(InputError, match=problem):
        read(text)


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("Parameters = 3; Arguments = %s;", ["1", "1", "1"]),
        ("Parameters = 3; ParameterStep = 2; ParameterFactor = 2; Arguments = %s;", ["1", "4", "10"]),
        ("Parameters = 2; ParameterStep = 0.5; Arguments = %s;", ["1.0", "1.5"]),
        ("Parameters = 11; Arguments = %n;", [f"{number:02}" for number in range(11)]),
        ('Parameters = {"a b", "%n {id}"}; Arguments = "%s-%j-%s";', ["a b-77-a b", "%n {id}-77-%n {id}"]),
        ('Parameters = "a, b"; Arguments = %s;', ["a", "b"]),
        ("Parameters = {7}; Arguments = %s;", ["7"]),
        (
            (
                "Parameters = 2; Parameters.x = {a, b}; ParameterStart.y = 5; ParameterStep.y = -1;"
                'Arguments = "%(x)s %(y)s";'
            ),
            ["a 5", "b 4"],
        ),
        ('Arguments = "+%s %n %j {index}";', ["+%s %n 77 {index}"]),
    ],
)
def test_parameters(read, commands, text, arguments):
    assert commands(read(ECHO + text)) == [f"echo {each}" for each in arguments]


def test_many_jobs_share_one_template(read):
    [stage] = read(ECHO + "Parameters = 500; ParameterStep = 1; JobName = n%n; Arguments = %s;").stages
    assert (len(stage), stage.template.columns[0], stage.rows[-1][0]) == (500, "Parameter", b"500")


def test_one_more_parameter_changes_no_other_job(read):
    before, after = (read(f"{ECHO} Parameters = {n}; ParameterStep = 1; Arguments = %s;") for n in (10, 11))
    assert identities(before.stages) == identities(after.stages)
    assert before.stages[0].rows == after.stages[0].rows[:10]


@pytest.mark.parametrize(
    ("text", "flags", "cpus"),
    [
        ("", {"cpus": 3}, [3]),
        ("NumberOfProcessors = 4; MinNumberOfProcessors = 2;", {"cpus": 3}, [4]),
        ("MinNumberOfProcessors = 2; MaxNumberOfProcessors = 8;", {}, [2]),
        ('Tags = {"4Processors"};', {}, [1]),
        ("WholeNode = y;", {"cpus": 48}, [48]),
        ("WholeNode = False;", {}, [1]),
        ("Parameters = {1, 2}; NumberOfProcessors = %s;", {}, [1, 2]),
    ],
)
def test_processors(read, spelt_out, text, flags, cpus):
    jobs = spelt_out(read(ECHO + text, **flags))
    assert [template.needs.resources.cpus / 1000 for template, _ in jobs] == cpus


def test_tags_priority_and_environment(read, variables):
    text = 'Tags = {GPU, MultiProcessor}; Priority = 5; ExecutionEnvironment = {"A=a%20b%3Dc", "B=x, y %j"};'
    work = read(ECHO + text, env=["A=flag", "C=flag"])
    needs = work.stages[0].template.needs
    assert (needs.tags, needs.priority) == (("GPU",), 4)
    assert [variables(work)[0][name] for name in "ABC"] == ["a b=c", "x, y 77", "flag"]


def test_a_local_executable_that_is_not_sent_along_gets_a_notice(read, saved):
    saved("run.sh", "true")
    (notice,) = read('Executable = "./run.sh";').notices
    assert notice.endswith("so ./run.sh should be in InputSandbox")
    assert read('Executable = "./run.sh"; InputSandbox = "run.sh";').notices == ()


def test_one_notice_names_all_that_has_no_meaning(read):
    text = 'CPUTime = 100; Site = "A.b.c"; JobRequirements = [A = 1]; InputData = "";'
    assert read(ECHO + text + "MaxNumberOfProcessors = 4;").notices == (
        (
            "job.jdl: no meaning here: CPUTime, Site, JobRequirements, "
            "MaxNumberOfProcessors (a job gets its minimum)"
        ),
    )
    assert read(ECHO).notices == ()


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_the_example_however_it_is_saved(read, saved, options, commands, encoding, newline):
    saved("tasks.txt", "x")
    resaved = read(EXAMPLE.read_text().replace("\n", newline).encode(encoding))
    assert commands(resaved) == commands(file_work(EXAMPLE, options()))


STRINGS = st.text(st.sampled_from("ab ;,[]{}#/*='\"%é"), max_size=12)
VALUES = st.recursive(STRINGS, lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=6)
GAPS = st.sampled_from(["", " ", "\n", '\t# "; ]\n', " // [ {\n", ' /* "\n; */ '])


@given(st.dictionaries(st.from_regex(r"[A-Za-z][a-z.]{0,5}", fullmatch=True), VALUES, max_size=4), st.data())
def test_whatever_is_written_is_read_back(attributes, data):
    def tokens(value):
        if isinstance(value, str):
            return ['"' + value.replace('"', '\\"') + '"']
        return ["{", *(token for item in value for token in (*tokens(item), ",")), "}"]

    words = [token for name, value in attributes.items() for token in (name, "=", *tokens(value), ";")]
    assert values_of("".join(data.draw(GAPS) + word for word in ["[", *words, "]"])) == attributes


NAMES = [*ATTRIBUTES, "Parameters", "Parameters.x", "ParameterStep", "ParameterFactor.x"]
SCRAPS = [
    *'[]{}",;=#\\\n /.~$é\udcff',
    "%s",
    "%j",
    "%n",
    "%(x)s",
    "/*",
    "*/",
    "2",
    "1e9",
    "a=",
    "LFN:",
    "[a=1]",
]
SOUP = st.lists(st.sampled_from(SCRAPS), max_size=5).map("".join)


@given(
    st.lists(
        st.tuples(st.sampled_from(NAMES), st.sampled_from(["%s", '"%s"', "{%s}", "{{%s}}"]), SOUP), max_size=3
    )
)
@example([("InputSandbox", '"%s"', "~%j")])
def test_any_text_is_work_or_an_error_with_a_line(tmp_path_factory, attributes):
    path = tmp_path_factory.getbasetemp() / "fuzzed.jdl"
    text = ECHO + "".join(f"{name} = {form % value};\n" for name, form, value in attributes)
    path.write_bytes(text.encode(errors="surrogateescape"))
    try:
        work = file_work(path, job_options({}, Settings()))
    except InputError as error:
        assert 1 <= int(re.search(r", line (\d+): ", str(error))[1]) <= text.count("\n")
        assert str(error).isprintable()
    else:
        assert "\\x00" not in repr([(stage.template, stage.rows) for stage in work.stages])


@pytest.mark.parametrize(
    "text",
    [
        'JobName = "count";\nExecutable = "/bin/echo";\nArguments = "hi";\n',
        '// made by hand\n[\n  Executable="/bin/echo";\n  Arguments="hi"\n]',
        '[Executable="/bin/echo"; Arguments="hi";]',
    ],
)
def test_jdl_is_known_whatever_its_name(saved, options, commands, text):
    assert commands(file_work(saved("description.txt", text), options())) == ["/bin/echo hi"]


def test_a_variable_named_executable_makes_no_jdl(saved, options, commands):
    lines = ["Executable=a ./run", 'Executable="b"; $Executable']
    assert commands(file_work(saved("tasks", "\n".join(lines)), options())) == lines


def test_a_misspelt_attribute_is_refused(saved, options):
    with pytest.raises(InputError, match="line 2: OutputSandBox: did you mean OutputSandbox"):
        file_work(saved("a.jdl", 'Executable = "a";\nOutputSandBox = {"b"};'), options())
