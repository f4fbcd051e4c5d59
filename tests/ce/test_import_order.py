"""Imports between the parts of ce/ point one way."""

import re
from pathlib import Path

CE = Path(__file__).resolve().parents[2] / "ce"
ORDER = [
    *("pool", "supervision", "worker", "standard", "drivers", "inner", "attempt", "pipelines", "output"),
    *("scratch", "processes", "messages", "verdict", "job", "event_loop", "errors"),
]


def test_each_part_imports_only_later_ones():
    upwards = []
    for path in set(CE.rglob("*.py")) - {CE / "__init__.py"}:
        own = ORDER.index(path.relative_to(CE).parts[0].removesuffix(".py"))
        imported = re.findall(r"from pilotage\.ce(?:\.| import )(\w+)", path.read_text())
        upwards += [(path.name, part) for part in imported if ORDER.index(part) < own]
    assert upwards == []
