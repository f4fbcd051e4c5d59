"""Trying a gang's port on this node, before any of its members starts."""

import errno
import socket


def is_taken(port: int) -> bool:
    """Without SO_REUSEADDR, which the gang's own server may not set either."""
    for family in (socket.AF_INET, socket.AF_INET6):
        try:
            with socket.socket(family) as trial:
                trial.bind(("", port))
        except OSError as error:  # Any other error, such as a node without IPv6, is the same for every port.
            if error.errno == errno.EADDRINUSE:
                return True
    return False
