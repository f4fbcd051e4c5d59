"""The container runtime of this node."""

import os

from pilotage.ce.programs import search_path


def find_runtime() -> str | None:
    """Apptainer or Singularity on the pilot's own PATH. A job's PATH has no say."""
    folders = [folder for folder in os.environb.get(b"PATH", b"").split(b":") if folder.startswith(b"/")]
    for name in (b"apptainer", b"singularity"):
        if folders and (found := search_path(name, b":".join(folders))):
            return os.fsdecode(found)
    return None
