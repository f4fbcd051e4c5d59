"""Trying a gang's port on this node, before any of its members starts."""

import errno
import socket


def is_taken(port: int) -> bool:
    """Pilots that share a host would take each other's trial for a holder, so the first answers for all."""
    with socket.socket(socket.AF_UNIX) as mark:
        try:
            mark.bind(f"\0pilotage-port-trial-{port}")
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return False
        return _cannot_bind(port)


def _cannot_bind(port: int) -> bool:
    """Without SO_REUSEADDR, which the gang's own server may not set either."""
    for family in (socket.AF_INET, socket.AF_INET6):
        try:
            with socket.socket(family) as trial:
                trial.bind(("", port))
        except OSError as error:  # Any other error, such as a node without IPv6, is the same for every port.
            if error.errno == errno.EADDRINUSE:
                return True
    return False
