"""Job options. Flags, workflow keys and Python keywords are all parsed and checked here."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct, structs

from pilotage.core.errors import InputError
from pilotage.core.model.ids import Spans
from pilotage.core.model.resources import WHOLE, Resources
from pilotage.core.model.settings import Settings
from pilotage.core.model.spec import Dependencies, Needs, Policy, Program, Template, Text
from pilotage.core.payload.binds import BIND_SYNTAX
from pilotage.core.payload.image_cache import REMOTE
from pilotage.core.text import printable
from pilotage.inputs.options import values as parse
from pilotage.inputs.options.mpi import MpiFamily, as_family, as_ranks, mpi_of
from pilotage.inputs.options.values import OptionError
from pilotage.inputs.placeholders.finding import ONLY_BUILT_IN, Placeholders

PER_ROW_KEYS = ("cpus", "mem", "gpus", "resource", "ranks", "time", "min_time")
"""Options that may take their value from a table's column."""
FIXED_AT_SUBMISSION = (
    "it is fixed when the job is submitted, so it cannot use {attempt} or {id}; `retry` can give a job more"
)


class JobOptions(Struct, frozen=True):
    """Checked values under their workflow keys. Text keeps its placeholders until a template is made."""

    folder: bytes
    """The submitter's, from which relative paths start."""
    retries: int
    max_reschedules: int
    launch_timeout: float
    pilot_cpus: int | None = None
    """What the submitter's own pilots will offer, if it was told."""

    name: bytes | None = None
    env: tuple[tuple[bytes, bytes], ...] = ()
    cwd: bytes = b"."
    setup: bytes | None = None
    pipefail: bool | None = None
    stdout: bytes | None = None
    stderr: bytes | None = None
    input: tuple[bytes, ...] = ()
    output: tuple[bytes, ...] = ()
    image: bytes | None = None
    bind: tuple[bytes, ...] = ()

    cpus: int = WHOLE
    mem: int = 0
    gpus: int = 0
    resource: tuple[tuple[str, int], ...] = ()
    tag: tuple[str, ...] = ()
    ranks: int | None = None
    ranks_per_node: int | None = None
    mpi: MpiFamily | None = None

    time: float | None = None
    min_time: float | None = None
    checkpoint_signal: tuple[int, float] | None = None

    priority: int = 0
    after: Spans = []
    max_running: int | None = None

    at_most_once: bool = False
    requeue_on_exit: tuple[int, ...] = ()
    max_failures: int | None = None

    per_row: tuple[tuple[str, bytes], ...] = ()
    """Keys with values that name a column, to be parsed for each row."""
    given: frozenset[str] = frozenset()
    """The keys that do not merely have their defaults."""

    def updated(self, values: Mapping[str, object]) -> JobOptions:
        """With `values` on top; None is "not given". Variables, resources, tags, binds and paths add up."""
        changes: dict[str, Any] = {}
        per_row = list(self.per_row)
        for key, value in values.items():
            if key not in _PARSERS:
                raise InputError(parse.unknown("job option", key, _PARSERS))
            if value is None:
                continue
            try:
                if key in PER_ROW_KEYS and (texts := _naming_columns(value)):
                    per_row += [(key, text) for text in texts]
                else:
                    changes[key] = self._merged(key, _PARSERS[key](value))
            except InputError as error:
                raise OptionError(key, error) from None
        given = self.given.union(changes) if changes else self.given
        return structs.replace(self, per_row=tuple(per_row), given=given, **changes)

    def _merged(self, key: str, value: Any) -> object:
        if key in ("env", "resource"):
            return tuple(sorted(dict(getattr(self, key) + value).items()))
        if key == "tag":
            return tuple(sorted({*self.tag, *value}))
        if key in ("input", "output"):
            return tuple(dict.fromkeys([*getattr(self, key), *value]))
        if key == "bind":
            return tuple(dict.fromkeys([*self.bind, *(_absolute_bind(bind, self.folder) for bind in value)]))
        if key == "image" and not REMOTE.match(value):
            return parse.absolute(value, self.folder)
        return value

    @property
    def resources(self) -> Resources:
        if self.per_row:
            key, text = self.per_row[0]
            if b"{attempt}" in text or b"{id}" in text:
                raise OptionError(key, FIXED_AT_SUBMISSION)
            raise OptionError(key, f"'{printable(text)}' names a column, but this work is not a table")
        return Resources(self.cpus, self.mem, self.gpus, tuple(item for item in self.resource if item[1]))

    @property
    def needs(self) -> Needs:
        if self.min_time and self.time and self.min_time > self.time:
            raise OptionError("min_time", "it is longer than the job's time limit")
        return Needs(self.resources, self.tag, self.time, self.min_time, self.priority)

    @property
    def policy(self) -> Policy:
        signal, lead = self.checkpoint_signal or (None, 0.0)
        return Policy(
            retries=self.retries,
            max_reschedules=self.max_reschedules,
            at_most_once=self.at_most_once,
            requeue_on_exit=self.requeue_on_exit,
            checkpoint_signal=signal,
            checkpoint_lead=lead,
            launch_timeout=self.launch_timeout,
        )

    @property
    def dependencies(self) -> Dependencies:
        return Dependencies(after_ids=self.after)

    @property
    def identity(self) -> tuple[object, ...]:
        """The options that make a job a different job."""
        return parse.absolute(self.cwd, self.folder), self.name, self.env, self.setup, self.image

    def program(
        self,
        placeholders: Placeholders = ONLY_BUILT_IN,
        *,
        argv: tuple[Text, ...] = (),
        line: Text | None = None,
    ) -> Program:
        return Program(
            argv=argv,
            line=line,
            cwd=self._absolute_cwd(placeholders),
            env=tuple((name, placeholders.compile(value)) for name, value in self.env),
            setup=self.setup,
            pipefail=self.pipefail,
            stdout=None if self.stdout is None else placeholders.compile(self.stdout),
            stderr=None if self.stderr is None else placeholders.compile(self.stderr),
            image=self.image,
            binds=self.bind,
        )

    def _absolute_cwd(self, placeholders: Placeholders) -> Text:
        if b"{" not in self.cwd:
            return (parse.absolute(self.cwd, self.folder),)
        cwd = placeholders.compile(os.path.normpath(parse.with_home(self.cwd)))
        if isinstance(cwd[0], bytes):
            return (os.path.join(self.folder, cwd[0]), *cwd[1:])
        return (os.path.join(self.folder, b""), *cwd)

    def template(self, program: Program, placeholders: Placeholders = ONLY_BUILT_IN) -> Template:
        """Of kind "single" and with no columns."""
        name = None if self.name is None else placeholders.compile(self.name)
        mpi = mpi_of(self.ranks, self.ranks_per_node, self.mpi)
        inputs, outputs = (tuple(map(placeholders.compile, paths)) for paths in (self.input, self.output))
        return Template(program, name, self.needs, self.policy, mpi=mpi, inputs=inputs, outputs=outputs)


def job_options(values: Mapping[str, object], settings: Settings) -> JobOptions:
    defaults = JobOptions(
        parse.current_folder(),
        settings.retries,
        settings.max_reschedules,
        settings.launch_timeout,
        settings.cpus,
    )
    return defaults.updated(values)


def _naming_columns(value: object) -> list[bytes]:
    texts = [] if isinstance(value, Mapping) else parse.as_items(value)
    if any(isinstance(text, str) and "{" in text for text in texts):
        return [parse.as_bytes(text) for text in texts]
    return []


def _as_variables(value: object) -> tuple[tuple[bytes, bytes], ...]:
    pairs = parse.as_pairs(value)
    for name, _ in pairs:
        if not re.fullmatch(rb"[^=\s]+", name):
            raise InputError(f"'{printable(name, 60)}' is not the name of a variable")
    return tuple(pairs)


def _as_setup(value: object) -> bytes | None:
    """Several lines run in turn, and the first that fails ends the job."""
    lines = [parse.as_filled_bytes(line) for line in parse.as_items(value)]
    if len(lines) > 1:
        return b" && ".join(b"{ %s\n}" % line for line in lines)
    return lines[0] if lines else None


def _as_output(value: object) -> bytes:
    path = parse.as_filled_bytes(value)
    if re.fullmatch(rb"/(?:dev|proc/self)/fd/\d+", path) and path not in (b"/dev/fd/1", b"/dev/fd/2"):
        raise InputError(f"{printable(path)} is open only in this command, and not in its jobs: name a file")
    return b"/dev/null" if path == b"none" else parse.with_home(path)


def _as_paths(value: object) -> list[bytes]:
    return [parse.with_home(parse.as_filled_bytes(item)) for item in parse.as_items(value)]


def _as_binds(value: object) -> list[bytes]:
    """Apptainer's SOURCE[:DESTINATION[:ro|rw]], several with commas between."""
    binds = [bind for item in parse.as_items(value) for bind in parse.as_filled_bytes(item).split(b",")]
    for bind in binds:
        if not BIND_SYNTAX.fullmatch(bind):
            raise InputError(f"'{printable(bind, 80)}' is not SOURCE, SOURCE:/PLACE or SOURCE:/PLACE:ro")
    return binds


def _absolute_bind(bind: bytes, folder: bytes) -> bytes:
    source, colon, rest = bind.partition(b":")
    return parse.absolute(source, folder) + colon + rest


def _as_gpus(value: object) -> int:
    gpus = parse.as_amount(value)
    if gpus > WHOLE and gpus % WHOLE:
        raise InputError(f"{gpus / WHOLE:g} GPUs are neither whole devices nor a share of one")
    return gpus


def _as_checkpoint_signal(value: object) -> tuple[int, float]:
    import signal

    word, at, lead = parse.as_text(value).partition("@")
    if not at:
        raise InputError(f"{word!r} does not say when: write SIGNAL@DURATION, as in USR1@5m")
    names = {name.removeprefix("SIG"): int(number) for name, number in signal.Signals.__members__.items()}
    names |= {str(number): number for number in range(1, signal.NSIG)}
    number = names.get(word.strip().upper().removeprefix("SIG"))
    if number is None:
        raise InputError(f"{word!r} is not a signal: write one like USR1, SIGTERM or 10")
    if number in (signal.SIGKILL, signal.SIGSTOP):
        raise InputError(f"a job cannot catch the signal {word}")
    return number, parse.as_timeout(lead)


def _as_exit_codes(value: object) -> tuple[int, ...]:
    return tuple(sorted({parse.as_integer(word, least=1, most=255) for word in parse.as_words(value)}))


_PARSERS: dict[str, Callable[[object], object]] = {
    "name": parse.as_filled_bytes,
    "env": _as_variables,
    "cwd": parse.as_filled_bytes,
    "setup": _as_setup,
    "pipefail": parse.as_flag,
    "stdout": _as_output,
    "stderr": _as_output,
    "input": _as_paths,
    "output": _as_paths,
    "image": parse.as_filled_bytes,
    "bind": _as_binds,
    "cpus": parse.as_amount,
    "mem": parse.as_size,
    "gpus": _as_gpus,
    "resource": parse.as_counted,
    "tag": parse.as_labels,
    "ranks": as_ranks,
    "ranks_per_node": as_ranks,
    "mpi": as_family,
    "time": parse.as_timeout,
    "min_time": parse.as_duration,
    "checkpoint_signal": _as_checkpoint_signal,
    "launch_timeout": parse.as_timeout,
    "priority": lambda value: parse.as_integer(value, least=-parse.MAX_COUNT),
    "after": parse.as_ids,
    "max_running": parse.as_count,
    "retries": parse.as_integer,
    "max_reschedules": parse.as_integer,
    "at_most_once": parse.as_flag,
    "requeue_on_exit": _as_exit_codes,
    "max_failures": parse.as_count,
}
OPTION_KEYS = tuple(_PARSERS)
