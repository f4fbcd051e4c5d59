"""A sweep: the product of its factors, checked and made into stages."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial
from itertools import accumulate
from math import prod

from msgspec import structs

from pilotage.core.errors import InputError
from pilotage.core.footprint.subject import INDEX_VARIABLES, subject_of
from pilotage.core.model.spec import Array, Blanks, Row, Stage, Template, Text
from pilotage.core.text import printable
from pilotage.inputs.options.job_options import JobOptions
from pilotage.inputs.options.values import Reworded
from pilotage.inputs.placeholders.finding import ONLY_BUILT_IN, Placeholders, canonical
from pilotage.inputs.sweeps.factors import Factor, FactorKind
from pilotage.inputs.sweeps.product import Product
from pilotage.inputs.sweeps.stages import RowTemplates, list_stages, list_template, shared_options
from pilotage.inputs.text.reading import encode

MAX_COMBINATIONS = 10_000_000
MAX_FACTORS = 200
ITEM_VARIABLE = b"PILOTAGE_ITEM"

# A column's name must not take over a variable that decides how every program starts.
_RESERVED = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|PWD|IFS|ENV|LANG|TERM|TZ|TMPDIR|HOSTNAME|UID|EUID|PPID|GROUPS|RANDOM|"
    r"SECONDS|SHELLOPTS|(?:LD_|LC_|BASH|PYTHON|SLURM_|PILOTAGE_).*"
)


class Sweep:
    """The product of some factors, with the placeholders and variables that its rows fill."""

    def __init__(
        self, factors: Iterable[Factor], options: JobOptions, text: str, as_rows: bool = False
    ) -> None:
        """`text` is all that may name a column. An array alone gets rows only with `as_rows`."""
        self.factors = sorted(factors, key=lambda factor: factor.kind.value)
        self._starts = list(accumulate((len(factor.columns) for factor in self.factors), initial=0))
        self._kinds = {factor.kind for factor in self.factors}
        self._options, self._text = options, text
        self.has_rows = bool(self._kinds if as_rows else self._kinds - {FactorKind.ARRAY})
        self.placeholders, self.options = ONLY_BUILT_IN, options
        """With these two, the caller makes the template that `stages` takes."""
        if self.has_rows:
            self._refuse_too_many()
            self._refuse_clashes()
            self.placeholders, self.options = self._placeholders(), shared_options(options)

    @property
    def notices(self) -> tuple[str, ...]:
        return tuple(notice for factor in self.factors for notice in factor.notices)

    @property
    def first_columns(self) -> list[int]:
        """One for each factor, such as a table's names of samples."""
        return [start + min(factor.placeholders.values(), default=0) for start, factor in self._placed()]

    def stages(self, template: Template) -> list[Stage]:
        options, indices = self._options, self.factors[-1].indices if self.factors else ()
        if indices:
            template = structs.replace(template, kind="array", array=Array.of(indices))
        if not self.has_rows:
            return [Stage(template, indices, dependencies=options.dependencies)]
        columns = tuple(printable(column) for factor in self.factors for column in factor.columns)
        templates = RowTemplates(
            list_template(template, self._variables(), columns), options, self.placeholders
        )
        self._check_values(templates)
        stages = list_stages(self._runs(templates), options)
        for start, factor in self._placed() if stages else ():
            if factor.kind is FactorKind.EACH:
                _refuse_unused_items(stages[0], options, range(start, start + len(factor.columns)))
        return stages

    def _placed(self) -> Iterator[tuple[int, Factor]]:
        """Each factor, with the number of its first column."""
        return zip(self._starts, self.factors, strict=False)

    def _refuse_too_many(self) -> None:
        if len(self.factors) > MAX_FACTORS:
            raise InputError(f"{len(self.factors):,} parameters are more than the limit of {MAX_FACTORS}")
        sizes = [len(factor.rows) for factor in self.factors]
        # A table or list by itself is limited only by the size of its file and of a batch.
        is_generated = len(sizes) > 1 or self._kinds & {FactorKind.PARAM, FactorKind.ARRAY}
        if is_generated and prod(sizes) > MAX_COMBINATIONS:
            terms = f" ({' x '.join(f'{size:,}' for size in sizes)})" * (len(sizes) > 1)
            raise InputError(
                f"{prod(sizes):,} combinations{terms} are more than the limit of {MAX_COMBINATIONS:,}"
            )

    def _refuse_clashes(self) -> None:
        owners: dict[str, Factor] = {}
        for factor in self.factors:
            for column in filter(None, factor.columns):
                if (owner := owners.setdefault(canonical(column), factor)) is factor:
                    continue
                if owner.kind is factor.kind is FactorKind.PARAM:
                    raise InputError(f"{factor.name} is given twice")
                problem = f"both {owner.name} and {factor.name} give a value for '{printable(column, 80)}'"
                raise InputError(f"{problem}; rename one")

    def _placeholders(self) -> Placeholders:
        """A column may be called like a part of an item, such as {name}, as long as nothing uses it."""
        used = set(map(canonical, re.findall(r"(?<![$\\{])\{([^{}]+)\}", self._text)))
        numbers: dict[str, int] = {}
        owners: dict[str, Factor] = {}
        for start, factor in self._placed():
            for name, at in factor.placeholders.items():
                numbers[name] = start + at
                owner = owners.setdefault(canonical(name), factor)
                if owner is not factor and canonical(name) in used:
                    problem = f"{{{name}}} could come from {owner.name} or from {factor.name}"
                    raise InputError(f"{problem}; rename the column or the parameter")
        return Placeholders(numbers, strict=bool(self._kinds & {FactorKind.TABLE, FactorKind.PARAM}))

    def _variables(self) -> dict[bytes, Text]:
        variables: dict[bytes, Text] = {}
        numbers: dict[str, int] = {}
        for start, factor in self._placed():
            if factor.kind is FactorKind.EACH:
                variables[ITEM_VARIABLE] = (start,)
            elif factor.kind is FactorKind.ARRAY:
                variables |= dict.fromkeys(INDEX_VARIABLES, (start,))
            else:
                numbers |= {name: start + at for name, at in factor.placeholders.items()}
        owners = _variable_owners(numbers)
        _refuse_unusable_variables(owners, self._text)
        return variables | {encode(name): (numbers[of[0]],) for name, of in owners.items() if len(of) == 1}

    def _check_values(self, templates: RowTemplates) -> None:
        for column, rule in templates.rules():
            at = bisect_right(self._starts, column) - 1
            factor, column = self.factors[at], column - self._starts[at]
            for place in range(len(factor.rows)):
                if not rule.allows(value := factor.rows[place][column]):
                    empty = f"{{{printable(factor.columns[column])}}}"
                    shown = f"'{printable(value, 60)}'" if value else empty
                    raise factor.error(place, f"{shown} {rule.otherwise}")

    def _runs(self, templates: RowTemplates) -> Iterator[tuple[Template, Sequence[Row]]]:
        """The rows, in runs that share a template."""
        lists = [factor.rows for factor in self.factors]
        product = Product(lists)
        rows = lists[0] if len(lists) == 1 and isinstance(lists[0], list) else product
        # A fault in a row's needs is shown at its line in the file that those needs come from.
        blamed = (bisect_right(self._starts, column) - 1 for column in templates.columns_of_needs)
        at = next((at for at in blamed if self.factors[at].lines), None)
        template_for, done = cache(templates.template_for), 0
        for variant, count in templates.variants(rows):
            place = None if at is None else partial(self.factors[at].error, product.places(done)[at])
            with Reworded(place) if place else nullcontext():
                template = template_for(*variant)
            yield template, rows if count == len(rows) else rows[done : done + count]
            done += count


def _refuse_unused_items(stage: Stage, options: JobOptions, columns: range) -> None:
    """GNU parallel would append the line. Here `gzip` would read nothing, and every job be Done."""
    template = stage.template
    texts = [text for each in template.programs for text in (*each.argv, each.line or (), each.cwd)]
    given = dict(options.env)
    variables = (pair for each in template.programs for pair in each.env)
    texts += [text for name, text in variables if name != ITEM_VARIABLE or name in given]
    if any(isinstance(piece, int) and (piece < 0 or piece in columns) for text in texts for piece in text):
        return
    from pilotage.core.footprint.programs.search import may_read

    blanks = Blanks(stage.rows[0], 1, 0, 1)
    programs = [role.program for role in template.roles] or [template.program]
    if not any(may_read(subject_of(template, program, blanks), ITEM_VARIABLE) for program in programs):
        name = ITEM_VARIABLE.decode()
        fix = f"put {{}} where the line belongs, or if the program reads ${name}, add --env {name}={{}}"
        raise InputError(f"the command has no {{}}, so every job would do the same; {fix}")


def _refuse_unusable_variables(owners: dict[str, list[str]], command: str) -> None:
    """A shell would silently take these for empty."""
    for variable in re.findall(r"\$\{?(\w+)", command):
        if len(owners.get(variable, ())) > 1:
            first, second = (printable(column, 80) for column in owners[variable][:2])
            raise InputError(f"${variable} could be the column '{first}' or '{second}'; rename one")
        if variable in owners and not variable.isascii():
            raise InputError(f"a shell cannot read ${variable}; write $(printenv {variable})")


def _variable_owners(columns: Iterable[str]) -> dict[str, list[str]]:
    """`Sample ID` is both $Sample_ID and $sample_id, unless another column has that very name."""
    owners: dict[str, list[str]] = {}
    for column in columns:
        name = re.sub(r"\W+", "_", column).strip("_")
        name = f"_{name}" if name[:1].isdigit() else name
        for variable in dict.fromkeys((name, name.lower(), *[column] * column.isidentifier())):
            if variable and not _RESERVED.fullmatch(variable):
                owners.setdefault(variable, []).append(column)
    return {variable: [variable] if variable in found else found for variable, found in owners.items()}
