"""Running scenarios a few at a time, since they mostly wait."""

import os
import subprocess
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from pilotage.core.process.interpreter import python_module
from pilotage.core.text import printable
from pilotage.harness.results import ScenarioResult

AT_ONCE = 5


def run_scenarios(
    names: Sequence[str], environ_of: Callable[[str], Mapping[str, str]] = lambda _: os.environ
) -> Generator[ScenarioResult, None, None]:
    """Yields results in order. Closing the generator stops the rest, and waits until they are gone."""
    # However this process ends, the scenarios see their stdin close.
    stdin, held = os.pipe()
    pool = ThreadPoolExecutor(AT_ONCE)
    try:
        for future in [pool.submit(_run, name, environ_of(name), stdin) for name in names]:
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        os.close(held)
        pool.shutdown()
        os.close(stdin)


def _run(name: str, environ: Mapping[str, str], stdin: int) -> ScenarioResult:
    process = subprocess.run(
        [*python_module("pilotage.harness.scenario_main"), name],
        env=environ,
        stdin=stdin,
        capture_output=True,
        start_new_session=True,
    )
    try:
        return msgspec.json.decode(process.stdout, type=ScenarioResult)
    except msgspec.DecodeError:
        said = printable(process.stderr.strip()[-1000:]) or "it was stopped"
        return ScenarioResult(name, False, problem=f"the scenario could not be run: {said}")
