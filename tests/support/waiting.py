"""Waiting for a condition, which tests do instead of sleeping."""

import time


def wait_until(condition, timeout=30.0, what=None):
    """Poll `condition` until it is true and return its value; fail, naming `what`, after `timeout` s."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up after {timeout:g} s waiting for {what or condition.__qualname__}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value
