"""How a gang's members reach each other: this node's address, and whether their port is free."""

import errno
import socket
from ipaddress import ip_address


def own_address(matcher_addresses: list[str]) -> str | None:
    """This node's address on the matcher's network, if the matcher keeps to one address."""
    if len(matcher_addresses) != 1:
        return None
    host = matcher_addresses[0].removeprefix("tcp://").rpartition(":")[0].strip("[]")
    if ip_address(host).is_loopback:
        return host
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 1))  # Only picks a route: nothing is sent.
        return str(probe.getsockname()[0])


def is_taken(port: int) -> bool:
    """Pilots that share a host would take each other's trial for a holder, so the first answers for all."""
    with socket.socket(socket.AF_UNIX) as mark:
        try:
            mark.bind(f"\0pilotage-port-trial-{port}")
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return False
        for family in (socket.AF_INET, socket.AF_INET6):
            try:
                # SO_REUSEADDR is not set, since the gang's own server may not set it either.
                with socket.socket(family) as trial:
                    trial.bind(("", port))
            except OSError as error:  # Any other error, such as a lack of IPv6, is the same for every port.
                if error.errno == errno.EADDRINUSE:
                    return True
    return False
