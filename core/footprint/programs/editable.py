"""The user's own folders that a Python imports from, as after `pip install -e`."""

import glob
import os
import re
from functools import lru_cache

from pilotage.core.footprint.files.content import bytes_of, stamp_of, status_of

_MAPPING = re.compile(rb"(?m)^MAPPING\b.*")
_PACKAGE = re.compile(rb"'(\w+)': '(/[^']*)/\1'")


def editable_folders(prefix: bytes) -> list[bytes]:
    """`prefix` holds the `bin` and `lib` of an environment. A folder is listed again only if it changes."""
    library = prefix + b"/lib"
    sites = _sites(library, stamp_of(status)) if (status := status_of(library)) else []
    return [folder for site in sites if (now := status_of(site)) for folder in _folders(site, stamp_of(now))]


@lru_cache(64)
def _sites(library: bytes, stamp: int) -> list[bytes]:
    return glob.glob(glob.escape(library) + b"/py*/site-packages")


@lru_cache(64)
def _folders(site: bytes, stamp: int) -> list[bytes]:
    folders = []
    for text in _texts(site, b"*.pth"):
        lines = (line.rstrip() for line in text.splitlines() if not line.startswith((b"#", b"import")))
        folders += [os.path.normpath(os.path.join(site, line)) for line in lines if line]
    for text in _texts(site, b"__editable__*_finder.py"):  # Setuptools writes these.
        folders += [folder for line in _MAPPING.findall(text) for _, folder in _PACKAGE.findall(line)]
    return [folder for folder in folders if b"/site-packages" not in folder]


def _texts(site: bytes, pattern: bytes) -> list[bytes]:
    paths = sorted(glob.glob(os.path.join(glob.escape(site), pattern)))
    return [text for path in paths if (text := bytes_of(path))]
