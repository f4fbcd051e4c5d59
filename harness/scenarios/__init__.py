"""The scenarios.

Each public function of these modules is one. It gets a fresh `Site`, and its docstring says what it shows.
"""

from collections.abc import Callable
from inspect import isfunction

from pilotage.harness.scenarios import endings, gangs, launches, leases, matchers, pilots, storage
from pilotage.harness.site import Site

SCENARIOS: dict[str, Callable[[Site], None]] = {
    name.replace("_", "-"): function
    for module in (launches, leases, pilots, matchers, storage, endings, gangs)
    for name, function in vars(module).items()
    if isfunction(function) and function.__module__ == module.__name__ and not name.startswith("_")
}


def summary(name: str) -> str:
    return SCENARIOS[name].__doc__ or ""
