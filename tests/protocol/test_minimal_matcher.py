"""A matcher that knows only docs/reference/protocol.md drives a real pilot."""

import ast
import json
import re
import runpy
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import msgpack
import pytest
import zmq
from zmq.auth.thread import ThreadAuthenticator

from commands import PATIENCE

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "configs/examples/minimal_matcher.py"
example = runpy.run_path(str(EXAMPLE))


def test_the_example_imports_nothing_of_ours():
    nodes = list(ast.walk(ast.parse(EXAMPLE.read_text())))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {name.split(".")[0] for name in names} - sys.stdlib_module_names == {"zmq", "msgpack"}


def test_the_example_drives_a_pilot_through_success_launch_failure_and_cancel(pilotage):
    argv = [sys.executable, EXAMPLE, pilotage.state]
    with subprocess.Popen(argv, cwd=pilotage.folder, stdout=subprocess.PIPE, text=True) as matcher:
        try:
            pilotage("pilot", "--cpus", 1)
            printed, _ = matcher.communicate(timeout=PATIENCE)
        finally:
            matcher.kill()
    assert matcher.returncode == 0
    page = (ROOT / "docs/reference/protocol.md").read_text()
    assert printed == re.search(r"```text\n(.*?)```", page, re.DOTALL)[1]
    assert (pilotage.folder / "hello.txt").read_text() == "hello\n"
    assert (pilotage.state / "access.json").stat().st_mode & 0o777 == 0o600


class Peer:
    """The example's socket, with the test doing the talking."""

    def __init__(self, socket):
        self.socket, self.serial = socket, 0

    def hear(self, condition=lambda message: True):
        while True:
            assert self.socket.poll(PATIENCE * 1000), "the pilot is silent"
            self.route, frame = self.socket.recv_multipart()
            if condition(message := msgpack.unpackb(frame.removeprefix(b"pilotage/1\n"))):
                return message

    def say(self, message, greeting=b"pilotage/1\n"):
        self.socket.send_multipart([self.route, greeting + msgpack.packb(message)])

    def order(self, **orders):
        self.serial += 1
        self.say({"type": "orders", "serial": self.serial, "heartbeat": 0.2, **orders})

    def order_until(self, condition, **orders):
        """Repeats them, as the page says to, since a pilot may reconnect at any time."""
        while not condition(message := self.hear()):
            self.order(
                **(orders if message["type"] == "report" and message.get("phase") != "starting" else {})
            )
        return message


@pytest.fixture
def peer(pilotage):
    context = zmq.Context()
    authenticator = ThreadAuthenticator(context)
    authenticator.start()
    with example["listen"](context, authenticator, pilotage.state) as socket:
        yield Peer(socket)
        socket.linger = 0
    authenticator.stop()
    context.term()


def granting(job, program, row=(), **template):
    part = {"batch": 18, "template": {"program": program, **template}, "environment": b"e"}
    environments = {b"e": {b"PATH": b"/usr/bin:/bin"}}
    return {"grants": [[[job, 1, 0], 5, 9, row]], "parts": {5: part}, "environments": environments}


def result_of(peer, job, orders):
    def results(message):
        return [result for key, result in message.get("results", []) if key[0] == job]

    return results(peer.order_until(results, **orders))[0]


def read_output(segment, at):
    streams = []
    while at >= 0:
        magic, *_, previous, name_size, size, check = struct.unpack_from("<4sIIIqHII", segment, at)
        name, data = at + 34, at + 34 + name_size
        assert (magic, check) == (bytes.fromhex("F0504C54"), zlib.crc32(segment[at : at + 30]))
        assert segment[data + size : data + size + 4] == segment[at + 30 : at + 34]
        streams.insert(0, (segment[name:data], segment[data : data + size]))
        at = previous
    return streams


def test_texts_output_errors_and_the_spool_are_as_the_page_says(peer, pilotage):
    pilot = pilotage.start_pilot("--cpus", 1, wait=False)
    name = peer.hear()["pilot"]

    line = [b"echo ", 1, b" ", -1, b" ", -2, b" ", -3]
    result = result_of(peer, 7, granting(7, {"line": line}, [b"a", b"b"]))
    segment = (pilotage.state / f"output/{name}-2.seg").read_bytes()
    assert read_output(segment, result["output"]) == [(b"stdout", b"b 9 7 1\n")]

    wide = granting(8, {"line": [b"true"]}, needs={"resources": {"cpus": 2000}})
    assert result_of(peer, 8, wide)["outcome"] == "launch_failed"
    assert result_of(peer, 9, granting(9, {"line": [3]}))["outcome"] == "launch_failed"
    assert result_of(peer, 10, {"grants": [[[10, 1, 0], 99]]})["outcome"] == "returned"

    while peer.hear()["type"] != "hello":
        peer.say({"type": "stranger"})
    peer.order_until(lambda message: message.get("phase") == "gone", command="stop", acks=[[8, 1, 0]])
    assert pilot.wait(PATIENCE) == 0
    spooled = (pilotage.state / f"spool/{name}.report").read_bytes().removeprefix(b"pilotage/1\n")
    assert [key[0] for key, _ in msgpack.unpackb(spooled)["results"]] == [7, 9, 10]


@pytest.mark.parametrize(
    ("greeting", "serial", "complaint"),
    [(b"pilotage/2\n", 1, "protocol version 2"), (b"pilotage/1\n", "one", "$.serial")],
)
def test_a_pilot_that_gives_up_names_what_it_could_not_read(peer, pilotage, greeting, serial, complaint):
    for patience in ("1s", "5s", "30s"):  # On a busy machine the first may pass before any answer.
        pilot = pilotage.start_pilot("--matcher-timeout", patience, wait=False)
        while pilot.poll() is None:
            if peer.socket.poll(50):
                peer.hear()
                peer.say({"type": "orders", "serial": serial, "heartbeat": 1}, greeting)
        if complaint in pilot.log.read_text():
            break
    assert pilot.returncode == 3
    assert complaint in pilot.log.read_text()


def test_the_example_admits_only_its_own_key(peer, pilotage):
    access = json.loads((pilotage.state / "access.json").read_text())
    with zmq.Context() as context, context.socket(zmq.DEALER) as stranger:
        stranger.curve_publickey, stranger.curve_secretkey = zmq.curve_keypair()
        stranger.curve_serverkey, stranger.linger = access["server"]["public"].encode(), 0
        with stranger.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH) as refusals:
            stranger.connect(access["addresses"][0])
            assert refusals.poll(PATIENCE * 1000)
