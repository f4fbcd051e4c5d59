"""Starting one of our own modules as a process."""

import sys


def python_module(name: str) -> list[str]:
    """As isolated as this interpreter is, and never with the working folder on the import path."""
    return [sys.executable, "-I" if sys.flags.isolated else "-P", "-m", name]
