"""Trying a gang's port."""

import socket
from concurrent.futures import ThreadPoolExecutor

from pilotage.gang.network import is_taken


def test_pilots_of_one_host_do_not_take_each_others_trial_for_a_holder():
    # Above every port that the kernel, a gang or the test cluster picks.
    port = next(port for port in range(61_000, 62_000) if not is_taken(port))
    with ThreadPoolExecutor(3) as pilots:
        assert not any(pilots.map(is_taken, [port] * 10_000))
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", port))
        assert is_taken(port)
