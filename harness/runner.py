"""Running scenarios a few at a time, since they mostly wait."""

import os
import subprocess
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from pilotage.core.process.interpreter import python_module
from pilotage.core.text import printable
from pilotage.harness.story import Story

AT_ONCE = 5


def play_all(
    names: Sequence[str], environ_of: Callable[[str], Mapping[str, str]] = lambda _: os.environ
) -> Generator[Story, None, None]:
    """In the order given. Closing the generator stops the rest, and waits until nothing is left of them."""
    # However this process ends, the players see their stdin close.
    lifeline, held = os.pipe()
    pool = ThreadPoolExecutor(AT_ONCE)
    try:
        for future in [pool.submit(_play, name, environ_of(name), lifeline) for name in names]:
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        os.close(held)
        pool.shutdown()
        os.close(lifeline)


def _play(name: str, environ: Mapping[str, str], lifeline: int) -> Story:
    player = subprocess.run(
        [*python_module("pilotage.harness.player"), name],
        env=environ,
        stdin=lifeline,
        capture_output=True,
        start_new_session=True,
    )
    try:
        return msgspec.json.decode(player.stdout, type=Story)
    except msgspec.DecodeError:
        said = printable(player.stderr.strip()[-1000:]) or "it was stopped"
        return Story(name, False, problem=f"the scenario could not be played: {said}")
