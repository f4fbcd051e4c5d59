"""A matcher for Pilotage's pilots, written from docs/reference/protocol.md with only pyzmq and msgpack.

    python minimal_matcher.py DIR &
    pilotage pilot --dir DIR

It gives each pilot one job at a time, prints each result, and ends when all pilots have left.
"""

import json
import os
import sys
import time

import msgpack
import zmq
from zmq.auth.thread import ThreadAuthenticator

GREETING = b"pilotage/1\n"
HEARTBEAT, LEASE = 1.0, 60.0
JOBS = {1: ["sh", "-c", "echo hello > hello.txt"], 2: ["no-such-program"], 3: ["sleep", "3600"]}
UNWANTED = {3}  # Cancelled as soon as it runs.


class OnlyKey:
    def __init__(self, key):
        self.key = key

    def callback(self, domain, key):
        return key == self.key


def listen(context, authenticator, folder):
    (server, server_secret), (client, client_secret) = zmq.curve_keypair(), zmq.curve_keypair()
    authenticator.configure_curve_callback("pilotage", OnlyKey(client))
    socket = context.socket(zmq.ROUTER)
    socket.curve_secretkey, socket.curve_server, socket.zap_domain = server_secret, True, b"pilotage"
    socket.maxmsgsize, socket.linger = 64 * 2**20, 1000
    port = socket.bind_to_random_port("tcp://127.0.0.1")
    access = {"protocol": 1, "store": os.urandom(8).hex(), "instance": os.urandom(8).hex()}
    access["addresses"] = [f"tcp://127.0.0.1:{port}"]
    access["server"] = {"public": server.decode(), "secret": zmq.curve_keypair()[1].decode()}  # Unused.
    access["client"] = {"public": client.decode(), "secret": client_secret.decode()}
    os.makedirs(folder, 0o700, exist_ok=True)
    with open(f"{folder}/access.new", "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        json.dump(access, file)
    os.replace(file.name, f"{folder}/access.json")
    return socket


def grant(key):
    program = {"argv": [[os.fsencode(word)] for word in JOBS[key[0]]], "cwd": [os.getcwdb()]}
    part = {"batch": 1, "template": {"program": program}, "environment": b"mine"}
    return {"grants": [[key, 1]], "parts": {1: part}, "environments": {b"mine": dict(os.environb)}}


class Matcher:
    def __init__(self):
        self.waiting = [[job, 1, 0] for job in JOBS]
        self.pilots = {}

    def answer(self, message):
        if message["type"] == "hello":
            self.pilots.setdefault(message["pilot"], {"serial": time.time_ns(), "report": -1, "key": None})
        if (pilot := self.pilots.get(message["pilot"])) is None:
            return {"type": "stranger"}
        pilot["heard"], pilot["serial"] = time.monotonic(), pilot["serial"] + 1
        orders = {"type": "orders", "serial": pilot["serial"], "heartbeat": HEARTBEAT}
        if message["type"] == "report" and message["serial"] > pilot["report"]:
            pilot["report"] = message["serial"]
            orders |= self.take_results(pilot, message) | self.steer(pilot, message)
        return orders

    def take_results(self, pilot, report):
        for key, result in report.get("results", []):
            if key == pilot["key"] and result["outcome"] in ("lost", "interrupted", "returned"):
                self.requeue(pilot)
            elif key == pilot["key"]:
                pilot["key"] = None
                print(f"job {key[0]} {result['outcome']}: {result.get('reason') or 'no remark'}", flush=True)
        return {"acks": [key for key, _ in report.get("results", [])]}

    def steer(self, pilot, report):
        phase = report.get("phase", "accepting")
        if phase == "gone":
            self.requeue(self.pilots.pop(report["pilot"]))
            return {"command": "farewell"}
        if phase == "accepting" and not pilot["key"] and self.waiting:
            pilot["key"] = self.waiting.pop(0)
        cancels = [key for key in report.get("held") or [] if key != pilot["key"]]
        cancels += [key for key, _ in report.get("started", []) if key[0] in UNWANTED]
        if pilot["key"]:  # A pilot ignores a grant that it has, so repeating it repairs any loss.
            return {"cancels": cancels} | grant(pilot["key"])
        return {"cancels": cancels} | ({} if self.has_work() else {"command": "stop"})

    def requeue(self, pilot):
        if key := pilot["key"]:
            self.waiting.append([key[0], key[1] + 1, 0])
        pilot["key"] = None

    def expire_leases(self):
        for name in [
            name for name, pilot in self.pilots.items() if time.monotonic() - pilot["heard"] > LEASE
        ]:
            self.requeue(self.pilots.pop(name))

    def has_work(self):
        return bool(self.waiting) or any(pilot["key"] for pilot in self.pilots.values())


def serve(socket, matcher):
    while matcher.has_work() or matcher.pilots:
        if socket.poll(HEARTBEAT * 1000):
            route, frame, *_ = socket.recv_multipart()
            answer = {"type": "refusal", "message": "only protocol version 1 is spoken here"}
            if frame.startswith(GREETING):
                answer = matcher.answer(msgpack.unpackb(frame.removeprefix(GREETING)))
            socket.send_multipart([route, GREETING + msgpack.packb(answer)])
        matcher.expire_leases()


if __name__ == "__main__":
    context = zmq.Context()
    authenticator = ThreadAuthenticator(context)
    authenticator.start()
    try:
        with listen(context, authenticator, sys.argv[1]) as socket:
            serve(socket, Matcher())
    finally:
        authenticator.stop()
        context.term()
