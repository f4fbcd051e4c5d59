"""From a function and its arguments to a file of pickles, and to the work that calls them."""

import dataclasses
import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import blake2b
from typing import Any, Self

from msgspec import structs

from pilotage.calls import files
from pilotage.calls.fingerprint import Fingerprint, Fingerprinter, is_users
from pilotage.core.errors import InputError, StoreError
from pilotage.core.model.spec import ATTEMPT, JOB_ID, Row, Stage, Template, Text, Work
from pilotage.core.payload.python_in_image import image_binds, image_command
from pilotage.core.pickling import dumps
from pilotage.core.text import printable
from pilotage.inputs.options.job_options import JobOptions
from pilotage.inputs.options.values import OptionError, as_bytes, plain
from pilotage.inputs.sweeps.stages import list_stages, list_template
from pilotage.inputs.work import checked_work
from pilotage.store.faults import folder_error
from pilotage.store.folder import StateFolder

_FILE_NAME = re.compile(r"(?!-|\w+://)[^\0-\x1f]*(?:/[^\0-\x1f]*|\.\w{1,10})")
_LONGEST_NAME, _LONGEST_WORD, _DEEPEST_NAME = 1024, 4096, 3
_LIBRARIES = ("cloudpickle",)
_KEY, _IMPORTS, _FIRST_ITEM = range(3)


class CallSubmission:
    """The block in which calls are pickled and queued. If they are not queued, it leaves no file."""

    def __init__(self, folder: StateFolder, options: JobOptions) -> None:
        if options.ranks or options.mpi:
            raise OptionError("ranks", "a call is one process with one result: submit an MPI program instead")
        self._folder, self._options = folder, options
        self._path = folder.calls / f"{os.urandom(8).hex()}{files.PICKLES}"
        self._import_path = [os.path.abspath(entry) for entry in sys.path]
        self._user_folders = list(dict.fromkeys(filter(is_users, self._import_path)))
        self._python = [_interpreter(), "-P", "-c", f"from {files.JOB_MODULE} import main; main()"]
        if options.image:
            self._python, self._import_path = image_command(files.JOB_MODULE, _LIBRARIES), self._user_folders
            binds = [*image_binds(_LIBRARIES), folder.calls, *filter(os.path.isdir, self._user_folders)]
            self._options = options.updated({"bind": binds})
        self._has_calls = False

    def __enter__(self) -> Self:
        self._folder.create()
        with self._writing():
            for folder in (self._folder.calls, self._folder.calls / files.RESULTS):
                folder.mkdir(mode=0o700, exist_ok=True)
            self._path.with_suffix(files.UNQUEUED).touch(0o600)
            self._file = files.create(self._path)
        self._writer = files.PickleWriter(self._file)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            if not self._has_calls or isinstance(error, InputError | StoreError):
                self._path.unlink()
            elif error:  # The matcher may have the jobs, or be about to get them.
                return
            self._path.with_suffix(files.UNQUEUED).unlink()

    @property
    def environ(self) -> Mapping[bytes, bytes]:
        """PYTHONPATH tells the job's footprint where the user's modules are."""
        own = {files.VARIABLE: str(self._path), "PYTHONPATH": os.pathsep.join(self._user_folders)}
        return {**os.environb, **{name.encode(): os.fsencode(value) for name, value in own.items()}}

    def single(self, function: Callable[..., object], args: Sequence[object], kwargs: object) -> Work:
        key = os.urandom(files.KEY_BYTES)
        self._begin(function)
        self._add(key, (args, kwargs), "the arguments")
        self._finish()
        template = self._template(function, (), (key.hex().encode(),))
        stage = Stage(template, dependencies=self._options.dependencies)
        return checked_work(Work(self._source("a call", function), [stage]), None, self._options)

    def mapped(self, function: Callable[..., object], *iterables: Iterable[Any]) -> Work:
        self._begin(function)
        if not (rows := list(self._rows(function, zip(*iterables, strict=False)))):
            return Work("", [])
        self._finish()
        # The comment is for the footprint, which follows imports.
        comment = b"  # For a resume: import ", _IMPORTS
        items = range(len(iterables))
        template = self._template(function, comment, (_KEY,), *((_FIRST_ITEM + each,) for each in items))
        columns = ("", "", "item", *(f"item{each + 1}" for each in items[1:]))
        stages = list_stages([(list_template(template, {}, columns), rows)], self._options)
        digest = blake2b(b"".join(row[_KEY] for row in rows)).digest()
        return checked_work(Work(self._source("a map", function), stages), ("a map", digest), self._options)

    def _rows(self, function: object, calls: Iterable[tuple[object, ...]]) -> Iterator[Row]:
        fingerprinter, seen = Fingerprinter(), Counter[bytes]()
        shared = _fingerprint(fingerprinter, function)
        for position, args in enumerate(calls):
            pickle = _pickled((args, {}), f"the item at position {position}")
            own = _fingerprint(fingerprinter, args)
            seen[own.digest] += 1
            whole = b"%s%s%d" % (shared.digest, own.digest, seen[own.digest])
            key = blake2b(whole, digest_size=files.KEY_BYTES).digest()
            with self._writing():
                self._writer.add(key, pickle)
            imports = ",".join(["pilotage", *sorted(shared.modules | own.modules)])
            yield key.hex().encode(), imports.encode(), *map(_as_word, args)

    def _template(self, function: object, comment: Text, *words: Text) -> Template:
        """The result is an output, so a job without one is not Done, and a resume misses one that is gone."""
        options, calls = self._options, os.fsencode(self._folder.calls)
        *python, code = ((os.fsencode(word),) for word in self._python)
        template = options.template(options.program(argv=(*python, code + comment, *words)))
        result = (b"%s/%s/" % (calls, files.RESULTS.encode()), JOB_ID, b".", ATTEMPT)
        name = template.name or (_name_of(function).encode(),)
        return structs.replace(template, name=name, outputs=(*template.outputs, result))

    def _source(self, what: str, function: object) -> str:
        """It ends with the file's name, by which `forget` knows that the file is still needed."""
        return f"Python: {what} of {_name_of(function)}, in calls/{self._path.name}"

    def _begin(self, function: object) -> None:
        if not callable(function):
            raise InputError(f"{printable(repr(function), 80)} is not a function: for a command, use submit")
        self._add(files.IMPORT_PATH, self._import_path, "sys.path")
        self._add(files.FUNCTION, function, "the function")

    def _add(self, key: bytes, value: object, what: str) -> None:
        pickle = _pickled(value, what)
        with self._writing():
            self._writer.add(key, pickle)

    def _finish(self) -> None:
        with self._writing():
            self._writer.finish()
            files.sync(self._file, self._folder.calls)
        self._has_calls = True

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise folder_error(f"cannot write the calls to the state folder {self._folder}", error) from None


def _interpreter() -> str:
    """Under one name, whether this program was started as `python` or as `python3`."""
    usual = os.path.join(os.path.dirname(sys.executable), "python{}.{}".format(*sys.version_info))
    return usual if os.path.realpath(usual) == os.path.realpath(sys.executable) else sys.executable


def _pickled(value: object, what: str) -> bytes:
    try:
        return dumps(value)
    except Exception as error:
        raise InputError(f"{what} cannot be pickled, so nothing was submitted: {error}") from error


def _fingerprint(fingerprinter: Fingerprinter, value: object) -> Fingerprint:
    try:
        return fingerprinter.take(value)
    except Exception as error:  # As for a value that is nested too deeply. It can still be run.
        warnings.warn(
            f"a resume will run some of these calls again, since it cannot compare them: {error}",
            stacklevel=5,
        )
        return Fingerprint(os.urandom(files.KEY_BYTES), set())


def _as_word(item: object) -> bytes:
    """Numbers and files' names go into the command, where `jobs` shows them and a resume finds the files."""
    if type(item := plain(item)) is float or (type(item) is int and item.bit_length() <= 64):
        return as_bytes(item)
    word = b""
    for name in _file_names(item, _DEEPEST_NAME):
        if len(word) + len(name) >= _LONGEST_WORD:
            break
        word += b"," + name if word else name
    return word


def _file_names(item: object, depth: int) -> Iterator[bytes]:
    """Its own, or those that it holds, in an order that is the same in every process."""
    if isinstance(item, str):
        if len(item) <= _LONGEST_NAME and _FILE_NAME.fullmatch(item):
            yield as_bytes(item)
    elif isinstance(item, os.PathLike):
        yield as_bytes(item)
    elif depth:
        names = (name for member in _members(item) for name in _file_names(member, depth - 1))
        yield from sorted(names) if isinstance(item, set | frozenset) else names


def _members(item: object) -> Iterable[object]:
    if isinstance(item, dict):
        return item.values()
    if dataclasses.is_dataclass(type(item)):
        return [getattr(item, field.name, None) for field in dataclasses.fields(item)]  # type: ignore[arg-type]
    return item if isinstance(item, list | tuple | set | frozenset) else ()


def _name_of(function: object) -> str:
    while isinstance(function, partial):
        function = function.func
    return printable(str(getattr(function, "__name__", type(function).__name__)), 100)
