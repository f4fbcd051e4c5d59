"""What a Python call costs as a job: queueing a map, running it, resuming it and reading its results."""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager

import pilotage


@contextmanager
def timed(step: str, calls: int) -> Iterator[None]:
    began = time.perf_counter()
    yield
    print(f"{step}: {1000 * (time.perf_counter() - began) / calls:.3f} ms a call, over {calls:,}")


def same(value: int) -> int:
    return value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=200, help="to run (default: 200)")
    parser.add_argument("--queued", type=int, default=100_000, help="only to queue (default: 100000)")
    options = parser.parse_args()
    os.environ["PILOTAGE_CONFIG_HOST"] = "127.0.0.1"
    items = range(options.calls)
    with tempfile.TemporaryDirectory() as folder, chdir(folder), pilotage.Client("state") as client:
        with client.running(cpus=1):
            client.call(same, 0).result()
            with timed("run, on one slot", len(items)):
                client.map(same, items).wait(check=True)
            with timed("resume", len(items)):
                batch = client.map(same, items, resume=True)
            with timed("read", len(items)):
                assert batch.results() == list(items)
        with timed("queue", options.queued):
            client.map(same, range(options.queued))


if __name__ == "__main__":
    main()
