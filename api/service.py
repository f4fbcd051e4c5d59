"""Starting and stopping the matcher as a service."""

from pilotage.connection.matcher_process import MatcherProcess
from pilotage.connection.patience import SilenceError
from pilotage.core.errors import FolderOwnedError, UnreachableError
from pilotage.core.protocol import requests
from pilotage.reader import Reader
from pilotage.records import MatcherRecord
from pilotage.store.ownership import FolderOwner


def start_matcher(client: Reader) -> MatcherRecord:
    """Start a detached matcher, and return once it answers. Refused if the folder has one."""
    MatcherProcess(client.folder, client.settings, "service").wait_until_up()
    client.channel.call(requests.GetStatus(), requests.StatusAnswer)
    return client.status().matcher


def ensure_service(client: Reader) -> MatcherRecord | None:
    """Start a detached matcher unless the folder has a lasting one. Refused while a `run` has its own."""
    owner = _owner(client)
    # One on another host may be dead, which the matcher that is started in its place finds out.
    if owner is not None and owner.purpose == "service" and client.status().matcher.alive:
        return None
    try:
        return start_matcher(client)
    except FolderOwnedError:
        if (owner := _owner(client)) is None or owner.purpose != "service":
            raise
        return None


def stop_matcher(client: Reader) -> bool:
    """Return once it has let go of the folder; False if none was running. Running jobs run on."""
    if not client.channel.may_have_matcher():
        return False
    try:
        answer = client.channel.ask_to_leave(requests.StopMatcher(), requests.StatusAnswer)
    except SilenceError as error:
        if client.channel.patience.obstacle:
            raise
        raise UnreachableError(f"{error}. It is safe to end that process with `kill -9`") from None
    process = answer.matcher if answer else None
    if process and not client.channel.await_departure(process, client.settings.request_timeout):
        raise UnreachableError(
            f"the matcher agreed to stop, but is still there: see {client.folder.matcher_log}"
        )
    return True


def _owner(client: Reader) -> FolderOwner | None:
    claim = client.channel.look().claim
    return claim.owner if claim else None
