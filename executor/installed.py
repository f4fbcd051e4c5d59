"""Tells the user's own code from what is installed."""

import os
import sys

_PREFIXES = tuple(f"{prefix}/{sys.platlibdir}/python" for prefix in (sys.prefix, sys.base_prefix))


def is_installed(path: str) -> bool:
    """Whether a file, or an entry of the import path, belongs to Python or to an installed package."""
    return path.startswith(_PREFIXES) or not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
