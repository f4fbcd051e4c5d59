"""cpython_suite.py [PATTERN]: run CPython's tests of `ProcessPoolExecutor` against `pilotage.Executor`.

It prints each test's verdict. Any Python that has Pilotage and its own `test` package can run it.
"""

import concurrent.futures
import gc
import importlib
import re
import signal
import sys
import unittest

import pilotage

PATIENCE = 30


def cases(suite):
    for each in suite:
        yield from cases(each) if isinstance(each, unittest.TestSuite) else [each]


def give_up(*_):
    raise AssertionError("it hangs")


if __name__ == "__main__":
    concurrent.futures.ProcessPoolExecutor = pilotage.Executor
    signal.signal(signal.SIGALRM, give_up)
    importlib.import_module("test.support").verbose = 0
    helper = importlib.import_module("test.support.threading_helper")
    # It takes a thread that has ended for a leak, until that is collected.
    helper.threading_cleanup = lambda *before, check=helper.threading_cleanup: (gc.collect(), check(*before))
    module = importlib.import_module("test.test_concurrent_futures")
    for case in cases(unittest.defaultTestLoader.loadTestsFromModule(module)):
        name = ".".join(case.id().split(".")[-2:])
        if name.startswith("ProcessPoolSpawn") and re.search("".join(sys.argv[1:]), name):
            signal.alarm(PATIENCE)
            case.run(result := unittest.TestResult())
            faults = [text.strip().splitlines()[-1] for _, text in result.errors + result.failures]
            verdict = f"FAILED {faults[0]}" if faults else "skipped" if result.skipped else "passed"
            print(name.removeprefix("ProcessPoolSpawn"), verdict, flush=True)
