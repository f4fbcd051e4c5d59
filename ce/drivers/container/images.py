"""The cache of remote images. Whoever holds the lock fetches an image, and the others wait for that."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from tempfile import mkdtemp

from pilotage.ce.attempt import Attempt
from pilotage.ce.drivers.container import runtime
from pilotage.ce.drivers.container.fetch_lock import FetchLock
from pilotage.ce.errors import LaunchError, describe_error
from pilotage.ce.messages import Setup
from pilotage.ce.scratch.removal import remove_tree
from pilotage.ce.verdict import Exit
from pilotage.core.payload.image_cache import (
    REMOTE,
    cached_path,
    default_cache,
    newest_digest,
    note_newest,
    pinned,
)
from pilotage.core.reading import read_or_empty
from pilotage.core.text import printable
from pilotage.core.units import format_duration

_LOOK_AGAIN_SECONDS = 0.2


def with_images(
    attempt: Attempt, images: Iterable[bytes], then: Callable[[dict[bytes, bytes]], object]
) -> None:
    """Call `then` with each image's path on this node, now or once the missing ones are fetched."""
    setup, digests, paths = attempt.worker.setup, dict(attempt.job.digests), {}
    for image in images:
        if not REMOTE.match(image):
            paths[image] = os.path.abspath(image)
        else:
            digest = digests.get(image) or newest_digest(image, *_caches(setup))
            paths[image] = _place_of(setup, pinned(image, digest) if digest else image)

    def proceed() -> None:
        for image, path in paths.items():
            if REMOTE.match(image) and not os.path.exists(path):
                ImageFetch(attempt, image, digests.get(image), path, proceed).start()
                return
        attempt.expect_start(attempt.job.launch_timeout)
        then(paths)

    proceed()


def _caches(setup: Setup) -> list[bytes | None]:
    return [setup.image_cache] if setup.image_cache else [default_cache(), setup.spare_image_cache]


def _place_of(setup: Setup, image: bytes) -> bytes:
    """Where the image is, or is to be fetched to. A cache that the user named is the only one."""
    path = cached_path(setup.image_cache or default_cache(), image)
    if setup.image_cache or not setup.spare_image_cache or os.path.exists(path):
        return path
    spare = cached_path(setup.spare_image_cache, image)
    return spare if os.path.exists(spare) or not _can_write(os.path.dirname(path)) else path


def _can_write(folder: bytes) -> bool:
    with suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        return os.access(folder, os.W_OK)
    return False


class ImageFetch:
    """Pulls one image into the cache, or waits for the worker that does, and then calls `then`."""

    def __init__(
        self, attempt: Attempt, image: bytes, digest: bytes | None, path: bytes, then: Callable[[], None]
    ) -> None:
        self._attempt = attempt
        self._image, self._digest = image, digest
        self._path = path
        self._then = then
        self._runtime = runtime.require_runtime()
        self._lock: FetchLock | None = None
        self._failure_note = path + b".lock"
        self._earlier_failure = read_or_empty(self._failure_note)

    def start(self) -> None:
        attempt = self._attempt
        seconds = attempt.worker.setup.fetch_timeout
        attempt.expect_start(seconds, self._cannot(f"not done within {format_duration(seconds)}"))
        try:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            self._lock = FetchLock(self._path)
        except OSError as error:
            raise LaunchError(self._cannot_write(error)) from None
        attempt.cleanups.append(self._release)
        self._take_lock()

    def _take_lock(self) -> None:
        if self._attempt.is_over or self._lock is None:
            return
        try:
            folder = self._lock.take()
        except OSError as error:
            raise LaunchError(self._cannot_write(error)) from None
        if folder is None:
            self._attempt.loop.call_later(_LOOK_AGAIN_SECONDS, self._take_lock)
        elif os.path.exists(self._path):
            self._succeed()
        elif (failure := read_or_empty(self._failure_note)) != self._earlier_failure:
            # The fetch that we waited for failed. A thousand jobs must not each try in turn.
            self._attempt.fail_launch(self._cannot(printable(failure.partition(b"\n")[2])))
        else:
            self._pull(folder)

    def _pull(self, folder: bytes) -> None:
        attempt = self._attempt
        remove_tree(folder)
        os.mkdir(folder)
        draft = b"%s/%s.sif" % (folder, os.urandom(8).hex().encode())
        source = pinned(self._image, self._digest) if self._digest else self._image
        words = [self._runtime, b"pull", b"--disable-cache", draft, source]
        unpacked = mkdtemp(b"", b"fetch-", attempt.scratch.private_folder())
        env = runtime.runtime_environment(attempt.env, unpacked)
        with open(draft + b".log", "wb") as log:
            output = dict.fromkeys((1, 2), log.fileno())
            runtime.spawn(attempt.processes, words, env, output, lambda exit: self._pulled(draft, exit))

    def _pulled(self, draft: bytes, exit: Exit) -> None:
        attempt = self._attempt
        if attempt.is_over:
            return
        if exit.code == 0:
            with open(draft, "rb") as image:
                os.fsync(image.fileno())  # Or a crash could leave a torn image under the final name.
            os.rename(draft, self._path)
            if self._digest:
                note_newest(os.path.dirname(self._path), self._image, self._digest)
            self._succeed()
            return
        why = runtime.complaint(read_or_empty(draft + b".log"), attempt.scratch.private_folder())
        why = why or exit.describe()
        with suppress(OSError), open(self._failure_note, "wb") as note:
            note.write(f"{os.urandom(8).hex()}\n{why}".encode())
        attempt.fail_launch(self._cannot(why))

    def _succeed(self) -> None:
        self._release()
        self._then()

    def _release(self) -> None:
        if self._lock is not None:
            self._lock.close()
            self._lock = None

    def _cannot(self, why: str) -> str:
        return f"cannot fetch {printable(self._image, 200)}: {why}"

    def _cannot_write(self, error: OSError) -> str:
        cache, advice = printable(os.path.dirname(self._path)), "the setting image_cache names another"
        return f"cannot write to the image cache {cache}: {describe_error(error)}; {advice}"
