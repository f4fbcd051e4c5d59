"""Full disks and unusable stores. A limit on file size makes writes fail as a full disk does."""

import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pilotage.core.errors import StoreError
from pilotage.harness.audit import BrokenPromise, expect
from pilotage.harness.processes import is_running
from pilotage.harness.site import UNTIL_RELEASED, Site
from pilotage.selection import selector
from pilotage.store.db.database import FORMAT

_OUTPUT_BYTES = 300_000
_VERSION_AT = 60  # SQLite's `user_version`, in the file's header.


@contextmanager
def _no_room_for(pid: int) -> Iterator[None]:
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, before[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_FSIZE, before)


def store_full(site: Site) -> None:
    """With no room for the store, nothing is acknowledged or Done. Work goes on once there is room."""
    matcher = site.matcher()
    site.pilot("a")
    site.running(job := site.submit(UNTIL_RELEASED))
    site.fault("the disk under the store is full")
    with _no_room_for(matcher.pid):
        site.release_jobs()
        try:
            site.submit()
        except StoreError as error:
            site.note(f"a submit is refused: {error}")
        else:
            raise BrokenPromise("a submit was acknowledged that cannot have been stored")
        site.until(lambda: site.client.status().trouble, "the status to name the trouble")
        site.until(lambda: not is_running(site.launches(job)[0].pid), "the payload to end")
        expect(site.client.job(job).state == "Running", f"job {job} changed with no room to store that")
    site.note("there is room again")
    site.ran_once(job)
    site.recovered()
    site.ran_once(site.submit())


def output_full(site: Site) -> None:
    """With no room for its output, a job waits and is not Done. None of its output is lost."""
    site.pilot("a")
    job = site.submit(f"{UNTIL_RELEASED}; head -c {_OUTPUT_BYTES} /dev/zero")
    worker = site.running(job).worker
    site.fault("the disk under the output is full")
    with _no_room_for(worker):
        site.release_jobs()
        site.until(lambda: site.pilot_record("a").reason, "the pilot to name the trouble")
        site.note(site.client.why(job))
        expect(site.client.job(job).state == "Running", f"job {job} ended with its output unwritten")
    site.note("there is room again")
    site.ran_once(job)
    site.recovered()
    expect(b"".join(site.client.logs(selector(job))) == bytes(_OUTPUT_BYTES), "output was lost")


def store_damaged(site: Site) -> None:
    """A damaged store is refused by name, and left untouched."""
    _expect_refusal(site, "damaged", lambda sound: sound[:4096] + b"\xff" * (len(sound) - 4096))


def store_newer(site: Site) -> None:
    """A store of a newer version is refused by name, and left untouched."""
    version = (FORMAT + 1).to_bytes(4, "big")
    _expect_refusal(site, "newer", lambda sound: sound[:_VERSION_AT] + version + sound[_VERSION_AT + 4 :])


def _expect_refusal(site: Site, word: str, spoil: Callable[[bytes], bytes]) -> None:
    job, store = site.submit(), site.state.database
    site.until(lambda: not site.processes(), "the submit's matcher to leave")
    sound = store.read_bytes()
    site.fault(f"the store is {word}")
    store.write_bytes(spoil(sound))
    for words in (("matcher", "start"), ("status",)):
        process = site.command(*words)
        site.expect_exit(process, 3, f"`{words[0]}`")
        said = site.said(process)
        expect(word in said and str(store) in said, f"the refusal does not name the cause: {said}")
        expect(store.read_bytes() == spoil(sound), "the store was changed")
    site.note(said)
    site.note("the store is restored from a copy")
    store.write_bytes(sound)
    site.matcher()
    site.recovered()
    site.pilot("a")
    site.ran_once(job)
