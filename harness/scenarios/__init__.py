"""The scenarios.

Each is a function of a fresh `Site`, and the first line of its docstring says what it shows.
"""

from collections.abc import Callable

from pilotage.harness.scenarios import endings, gangs, launches, leases, matchers, pilots, storage
from pilotage.harness.site import Site

Scenario = Callable[[Site], None]

SCENARIOS: dict[str, Scenario] = {
    scenario.__name__.replace("_", "-"): scenario
    for module in (launches, leases, pilots, matchers, storage, endings, gangs)
    for scenario in module.SCENARIOS
}


def summary(name: str) -> str:
    return (SCENARIOS[name].__doc__ or "").partition("\n")[0]
