"""One command over many values: an array's indices, a file's lines, a table's rows or a grid."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial
from itertools import groupby, product
from math import prod

from msgspec import structs

from pilotage.core.errors import InputError
from pilotage.core.model.spec import (
    ATTEMPT,
    JOB_ID,
    MAX_JOBS_PER_BATCH,
    Array,
    Blanks,
    Indices,
    Program,
    Row,
    Stage,
    Template,
    Text,
)
from pilotage.core.text import printable
from pilotage.core.units import parse_ranges
from pilotage.inputs.options.job_options import FIXED_AT_SUBMISSION, JobOptions
from pilotage.inputs.options.mpi import mpi_of
from pilotage.inputs.options.values import OptionError, Reworded, as_pairs, as_text
from pilotage.inputs.placeholders.finding import ONLY_BUILT_IN, Placeholders, canonical, path_parts, uses_row
from pilotage.inputs.placeholders.scripts import Rule, quoting_of, rules_of
from pilotage.inputs.text.reading import decode, encode, error_at

UserCommand = bytes | tuple[bytes, ...]
"""A bash line, or an argv."""
MAX_GRID_ROWS = 10_000_000
ITEM_VARIABLE = b"PILOTAGE_ITEM"

# A column's name must not take over a variable that decides how every program starts.
_RESERVED = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|PWD|IFS|ENV|LANG|TERM|TZ|TMPDIR|HOSTNAME|UID|EUID|PPID|GROUPS|RANDOM|"
    r"SECONDS|SHELLOPTS|(?:LD_|LC_|BASH|PYTHON|SLURM_|PILOTAGE_).*"
)


def refuse_too_many(count: int) -> None:
    if count > MAX_JOBS_PER_BATCH:
        raise InputError(f"{count:,} jobs are more than the {MAX_JOBS_PER_BATCH:,} that one batch may hold")


def parse_indices(value: object) -> Indices:
    ranges = parse_ranges(text := as_text(value))
    if number := re.search(r"(?<![0-9])[1-9][0-9]{0,2}(?:,[0-9]{3})*,0[0-9]{2}(?![0-9])", text[:1000]):
        raise InputError(f"a comma separates indices, so write {number[0]} as {number[0].replace(',', '')}")
    refuse_too_many(sum(map(len, ranges)))
    if (doubled := _doubled_index(ranges)) is not None:
        raise InputError(f"the index {doubled} is given twice")
    return tuple((indices.start, indices[-1] + 1, indices.step) for indices in ranges)


def _doubled_index(ranges: list[range]) -> int | None:
    earlier: list[range] = []
    for indices in sorted(ranges, key=lambda indices: indices.start):
        earlier = [other for other in earlier if other[-1] >= indices.start]
        for other in earlier:
            # Within this many steps, `indices` has met every remainder of the other's step that it ever will.
            for index in range(indices.start, min(indices.stop, other.stop), indices.step)[: other.step]:
                if index in other:
                    return index
        earlier.append(indices)
    return None


def command_program(
    command: UserCommand, options: JobOptions, placeholders: Placeholders = ONLY_BUILT_IN
) -> Program:
    if isinstance(command, bytes):
        program = options.program(placeholders, line=placeholders.compile(command))
    else:
        program = options.program(placeholders, argv=placeholders.compile_argv(command))
    return structs.replace(program, quoting=quoting_of(program))


def array_stage(command: UserCommand, options: JobOptions, indices: Indices) -> Stage:
    template = options.template(command_program(command, options))
    template = structs.replace(template, kind="array", array=Array.of(indices))
    return Stage(template, indices, dependencies=options.dependencies)


def list_template(template: Template, variables: dict[bytes, Text], columns: tuple[str, ...]) -> Template:
    """The template for rows with these columns. The user's own variables win over `variables`."""
    env = tuple(sorted((variables | dict(template.program.env)).items()))
    program = structs.replace(template.program, env=env)
    return structs.replace(template, program=program, columns=columns, kind="list")


def list_stages(runs: Iterable[tuple[Template, list[Row]]], options: JobOptions) -> list[Stage]:
    """One stage for each run of rows that share a template. The rows are numbered from 1 across all."""
    stages, first = [], 1
    for template, rows in runs:
        stages.append(Stage(template, ((first, first + len(rows), 1),), rows, options.dependencies))
        first += len(rows)
    return stages


def item_stages(command: UserCommand, options: JobOptions, items: list[bytes], name: str) -> list[Stage]:
    """For `--each`. Every row has all three parts, so that using one more does not make other jobs."""
    names = [os.path.basename(item.rstrip(b"/")) for item in items]
    rows: list[Row] = [
        (item, os.path.splitext(last)[0], last) for item, last in zip(items, names, strict=True)
    ]
    placeholders = Placeholders({"": 0, "stem": 1, "name": 2})
    sweep = _RowSweep(command, options, placeholders, ("item", "", ""), {ITEM_VARIABLE: (0,)})
    stages = list_stages(sweep.runs(rows, name, None), options)
    if stages:
        _refuse_unused_items(stages[0], options)
    return stages


def _refuse_unused_items(stage: Stage, options: JobOptions) -> None:
    """GNU parallel would append the line. Here `gzip` would read nothing, and every job be Done."""
    program = stage.template.program
    texts = [*program.argv, program.line or (), program.cwd]
    texts += [text for name, text in program.env if name in dict(options.env)]
    if any(isinstance(piece, int) for text in texts for piece in text):
        return
    from pilotage.core.footprint.programs.search import may_read
    from pilotage.core.footprint.subject import subject_of

    if not may_read(subject_of(stage.template, program, Blanks(stage.rows[0], 1, 0, 1)), ITEM_VARIABLE):
        name = ITEM_VARIABLE.decode()
        fix = f"put {{}} where the line belongs, or if the program reads ${name}, add --env {name}={{}}"
        raise InputError(f"the command has no {{}}, so every job would do the same; {fix}")


def row_stages(
    command: UserCommand,
    options: JobOptions,
    columns: tuple[str, ...],
    rows: list[Row],
    name: str,
    lines: Sequence[int] | None = None,
) -> list[Stage]:
    """For `--table` and `--param`. `lines` tells where each row is in the file `name`."""
    numbers = {column: number for number, column in enumerate(columns) if column}
    variables: dict[bytes, Text] = {
        encode(variable): (numbers[owners[0]],)
        for variable, owners in _variable_owners(columns).items()
        if len(owners) == 1
    }
    placeholders = Placeholders(numbers, strict=True)
    sweep = _RowSweep(command, options, placeholders, tuple(map(printable, columns)), variables)
    return list_stages(sweep.runs(rows, name, lines), options)


def grid(params: object) -> tuple[tuple[str, ...], list[Row]]:
    """Every combination of NAME=a,b,c, with the last name changing fastest."""
    pairs = as_pairs(params)
    columns = tuple(decode(name).strip() for name, _ in pairs)
    for at, column in enumerate(columns):
        if not re.fullmatch(r"[^{}]+", column) or not pairs[at][1]:
            raise InputError(f"'{printable(column)}' needs a name and values: write NAME=a,b,c")
        if canonical(column) in map(canonical, columns[:at]):
            raise InputError(f"the parameter '{printable(column)}' is given twice")
    choices = [values.split(b",") for _, values in pairs]
    if (count := prod(map(len, choices))) > MAX_GRID_ROWS:
        raise InputError(f"{count:,} combinations are more than the limit of {MAX_GRID_ROWS:,}")
    return columns, list(product(*choices))


def refuse_unusable_variables(columns: tuple[str, ...], command: str) -> None:
    """A shell would silently take these for empty."""
    owners = _variable_owners(columns)
    for variable in re.findall(r"\$\{?(\w+)", command):
        if len(owners.get(variable, ())) > 1:
            first, second = (printable(column, 80) for column in owners[variable][:2])
            raise InputError(f"${variable} could be the column '{first}' or '{second}'; rename one")
        if variable in owners and not variable.isascii():
            raise InputError(f"a shell cannot read ${variable}; write $(printenv {variable})")


def _variable_owners(columns: tuple[str, ...]) -> dict[str, list[str]]:
    """`Sample ID` is both $Sample_ID and $sample_id, unless another column has that very name."""
    owners: dict[str, list[str]] = {}
    for column in columns:
        name = re.sub(r"\W+", "_", column).strip("_")
        name = f"_{name}" if name[:1].isdigit() else name
        for variable in dict.fromkeys((name, name.lower(), *[column] * column.isidentifier())):
            if variable and not _RESERVED.fullmatch(variable):
                owners.setdefault(variable, []).append(column)
    return {variable: [variable] if variable in found else found for variable, found in owners.items()}


class _RowSweep:
    """Checks rows, and gives each its template: a row's cells may set its needs and its folder."""

    def __init__(
        self,
        command: UserCommand,
        options: JobOptions,
        placeholders: Placeholders,
        columns: tuple[str, ...],
        variables: dict[bytes, Text],
    ) -> None:
        self._options = structs.replace(options, per_row=())
        if "ranks" in dict(options.per_row):
            self._options = structs.replace(self._options, ranks=1)  # Each row gives the real number.
        self._per_row = [(key, placeholders.compile(text)) for key, text in options.per_row]
        for key, text in self._per_row:
            if ATTEMPT in text or JOB_ID in text:
                raise OptionError(key, FIXED_AT_SUBMISSION)
        template = self._options.template(command_program(command, self._options, placeholders), placeholders)
        self._template = list_template(template, variables, columns)
        # A folder that begins with a cell is joined to the submitter's only where that cell is relative.
        cwd = placeholders.compile(os.path.normpath(options.cwd))
        self._cwd_from_cell = cwd if uses_row(cwd[:1]) else None

    def runs(
        self, rows: list[Row], name: str, lines: Sequence[int] | None
    ) -> Iterator[tuple[Template, list[Row]]]:
        """The rows, in runs that share a template."""
        for column, rule in self._rules():
            for at in (at for at, row in enumerate(rows) if not rule.allows(row[column])):
                value = rows[at][column]
                shown = f"'{printable(value, 60)}'" if value else f"{{{self._template.columns[column]}}}"
                problem = f"{shown} {rule.otherwise}"
                raise error_at(name, lines[at], problem) if lines else InputError(f"{name}: {problem}")
        template_for, done = cache(self._template_for), 0
        for variant, group in groupby(enumerate(rows, 1), self._variant):
            with Reworded(partial(error_at, name, lines[done])) if lines else nullcontext():
                template = template_for(*variant)
            run = [row for _, row in group]
            yield template, run
            done += len(run)

    def _rules(self) -> list[tuple[int, Rule]]:
        """An empty cell would make `{gb}00M` no limit, and `out/{sample}` all of `out`."""
        program = self._template.program
        needed = {piece: key for key, text in self._per_row for piece in text if isinstance(piece, int)}
        for text in (*program.argv, program.line, program.cwd, program.stdout, program.stderr):
            needed |= dict.fromkeys(path_parts(text or ()), "a path")
        filled = [
            (at, Rule(bool, f"is empty, and {user} is made of it")) for at, user in needed.items() if at >= 0
        ]
        return filled + rules_of(program)

    def _variant(self, numbered: tuple[int, Row]) -> tuple[bool, Row]:
        """Whether the row's folder is absolute, and its values for the options that name columns."""
        if self._cwd_from_cell is None and not self._per_row:
            return False, ()
        blanks = Blanks(numbered[1], numbered[0], 0, 0)
        absolute = self._cwd_from_cell is not None and blanks.fill(self._cwd_from_cell).startswith(b"/")
        return absolute, tuple(blanks.fill(text) for _, text in self._per_row)

    def _template_for(self, absolute: bool, texts: Row) -> Template:
        options = self._options
        for (key, _), text in zip(self._per_row, texts, strict=True):
            options = options.updated({key: text})
        program = self._template.program
        if absolute:
            program = structs.replace(program, cwd=self._cwd_from_cell)
        mpi = mpi_of(options.ranks, options.ranks_per_node, options.mpi)
        return structs.replace(self._template, program=program, needs=options.needs, mpi=mpi)
