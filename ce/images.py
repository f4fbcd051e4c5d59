"""The cache of remote images. Whoever holds an image's lock fetches it, and the others wait for that."""

import errno
import fcntl
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from hashlib import sha256
from tempfile import mkdtemp

from pilotage.ce import runtime
from pilotage.ce.attempt import Attempt
from pilotage.ce.inner import LaunchError
from pilotage.ce.programs import describe_error
from pilotage.ce.removal import remove_tree
from pilotage.ce.verdict import Exit
from pilotage.core.text import printable
from pilotage.core.units import format_duration

_REMOTE = re.compile(rb"[a-z][a-z0-9+.-]*://")
_LOOK_AGAIN_SECONDS = 0.2


def with_images(
    attempt: Attempt, images: Iterable[bytes], then: Callable[[dict[bytes, bytes]], object]
) -> None:
    """Call `then` with each image's path on this node, now or once the missing ones are fetched."""
    cache = attempt.worker.setup.image_cache or _default_cache()
    paths = {
        image: _cached_path(cache, image) if _REMOTE.match(image) else os.path.abspath(image)
        for image in images
    }

    def proceed() -> None:
        for image, path in paths.items():
            if _REMOTE.match(image) and not os.path.exists(path):
                Fetch(attempt, image, path, proceed).start()
                return
        attempt.expect_start(attempt.job.launch_timeout)
        then(paths)

    proceed()


def _default_cache() -> bytes:
    return os.path.join(
        os.environb.get(b"XDG_CACHE_HOME") or os.path.expanduser(b"~/.cache"), b"pilotage/images"
    )


def _cached_path(cache: bytes, image: bytes) -> bytes:
    """Readable, and different for each reference and each kind of processor."""
    label = re.sub(rb"[^\w.-]", b"_", image.rpartition(b"/")[2])[:60]
    digest = sha256(image + os.uname().machine.encode()).hexdigest()[:24]
    return os.path.join(cache, b"%s-%s.sif" % (label, digest.encode()))


class Fetch:
    def __init__(self, attempt: Attempt, image: bytes, path: bytes, then: Callable[[], None]) -> None:
        self._attempt = attempt
        self._image = image
        self._path = path
        self._then = then
        self._runtime = runtime.require_runtime()
        # One for each host, since a shared cache's locks may not reach further.
        self._partial = b"%s.%s.part" % (path, os.fsencode(os.uname().nodename))
        self._lock: int | None = None
        self._has_lock = False
        self._earlier_failure = self._last_failure()

    def start(self) -> None:
        attempt = self._attempt
        seconds = attempt.worker.setup.fetch_timeout
        attempt.expect_start(seconds, self._cannot(f"not done within {format_duration(seconds)}"))
        try:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            self._lock = os.open(self._path + b".lock", os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            cache = printable(os.path.dirname(self._path))
            raise LaunchError(f"cannot write to the image cache {cache}: {describe_error(error)}") from None
        attempt.cleanups.append(self._release)
        self._take_turn()

    def _take_turn(self) -> None:
        if self._attempt.is_over or self._lock is None:
            return
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # Where there are no locks, each fetches for itself.
            if error.errno == errno.EAGAIN:
                self._attempt.loop.call_later(_LOOK_AGAIN_SECONDS, self._take_turn)
                return
            self._partial += b"%d" % os.getpid()
        self._has_lock = True
        if os.path.exists(self._path):
            self._succeed()
        elif (failure := self._last_failure()) != self._earlier_failure:
            # The fetch that we waited for failed. A thousand jobs must not each try in turn.
            self._attempt.fail_launch(self._cannot(printable(failure.partition(b"\n")[2])))
        else:
            self._pull()

    def _pull(self) -> None:
        attempt = self._attempt
        remove_tree(self._partial)
        os.mkdir(self._partial)
        folder = mkdtemp(b"", b"fetch-", attempt.scratch.private_folder())
        words = [self._runtime, b"pull", b"--disable-cache", self._partial + b"/image.sif", self._image]
        env = runtime.runtime_environment(attempt.env, folder)
        with open(self._partial + b"/log", "wb") as log:
            runtime.spawn(attempt.family, words, env, dict.fromkeys((1, 2), log.fileno()), self._pulled)

    def _pulled(self, exit: Exit) -> None:
        attempt = self._attempt
        if attempt.is_over:
            return
        if exit.code == 0:
            with open(self._partial + b"/image.sif", "rb") as image:
                os.fsync(image.fileno())  # Or a crash could leave a torn image under the final name.
            os.rename(self._partial + b"/image.sif", self._path)
            self._succeed()
            return
        with open(self._partial + b"/log", "rb") as log:
            why = runtime.complaint(log.read(), attempt.scratch.private_folder()) or exit.describe()
        with suppress(OSError), open(self._path + b".lock", "wb") as note:
            note.write(f"{os.urandom(8).hex()}\n{why}".encode())
        attempt.fail_launch(self._cannot(why))

    def _succeed(self) -> None:
        self._release()
        self._then()

    def _release(self) -> None:
        if self._lock is not None:
            if self._has_lock:
                remove_tree(self._partial)
            os.close(self._lock)
            self._lock = None

    def _last_failure(self) -> bytes:
        with suppress(OSError), open(self._path + b".lock", "rb") as note:
            return note.read()
        return b""

    def _cannot(self, why: str) -> str:
        return f"cannot fetch {printable(self._image, 200)}: {why}"
