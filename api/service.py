"""Starting and stopping the matcher as a service."""

import time

from pilotage.channel import SilenceError
from pilotage.client import Client
from pilotage.core import requests
from pilotage.core.errors import FolderOwnedError, UnreachableError
from pilotage.launching import MatcherProcess
from pilotage.records import MatcherRecord
from pilotage.store.ownership import is_owned, read_owner


def start_matcher(client: Client) -> MatcherRecord:
    """Start a detached matcher, and return once it answers. Refused if the folder has one."""
    client.folder.create()
    MatcherProcess(client.folder, client.settings, "service").wait_until_up()
    client.channel.call(requests.GetStatus(), requests.StatusAnswer)
    return client.status().matcher


def ensure_service(client: Client) -> MatcherRecord | None:
    """Start a detached matcher unless the folder has a lasting one. Refused while a `run` has its own."""
    owner = read_owner(client.folder) if client.channel.may_have_matcher() else None
    if owner is not None and owner.purpose == "service":
        return None
    try:
        return start_matcher(client)
    except FolderOwnedError:
        if (owner := read_owner(client.folder)) is None or owner.purpose != "service":
            raise
        return None


def stop_matcher(client: Client) -> bool:
    """Return once it has let go of the folder; False if none was running. Running jobs run on."""
    if not client.channel.may_have_matcher():
        return False
    try:
        answer = client.channel.ask_to_leave(requests.StopMatcher(), requests.StatusAnswer)
    except SilenceError as error:
        raise UnreachableError(f"{error}. It is safe to end that process with `kill -9`") from None
    deadline = time.monotonic() + client.settings.request_timeout
    while answer is not None and is_owned(client.folder, by=answer.matcher):
        if time.monotonic() > deadline:
            raise UnreachableError(
                f"the matcher agreed to stop, but is still there: see {client.folder.matcher_log}"
            )
        time.sleep(0.01)
    return True
