"""Kubernetes' quantities, and what a container or a pod requests and is limited to."""

import math
import re
from collections import Counter
from fractions import Fraction

from pilotage.core.text import printable
from pilotage.core.units import LARGEST
from pilotage.inputs.formats.kubernetes.fields import Field

Amounts = Counter[str]
"""Thousandths, by the name of the resource."""

_QUANTITY = re.compile(r"\+?([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})(?:[eE]([-+]?[0-9]{1,2})|([A-Za-z]*))")
_SUFFIXES = {suffix: Fraction(1000) ** (at - 3) for at, suffix in enumerate([*"num", "", *"kMGTPE"])}
_SUFFIXES |= {f"{letter}i": Fraction(1024) ** (at + 1) for at, letter in enumerate("KMGTPE")}


def thousandths(field: Field) -> int:
    """Rounded up, as Kubernetes does."""
    match = _QUANTITY.fullmatch(field.text().strip())
    if match is None or (match[3] or "") not in _SUFFIXES:
        raise field.error(f"'{printable(field.text(), 40)}' is not a quantity: write it like 2, 500m or 1Gi")
    scale = Fraction(10) ** int(match[2]) if match[2] else _SUFFIXES[match[3]]
    if (amount := Fraction(match[1]) * scale) > LARGEST:
        raise field.error(f"'{field.text()}' is too large")
    return math.ceil(amount * 1000)


def amounts(field: Field) -> Amounts:
    found = Counter({name: thousandths(amount) for name, amount in field.entries().items()})
    if 0 < found["memory"] < 1024 * 1000:
        raise field["memory"].error("is under a kilobyte: 'm' means thousandths, and 'Mi' megabytes")
    for name in found:
        if name not in ("cpu", "memory", "ephemeral-storage") and not re.fullmatch(
            r"hugepages-.*|\S+/\S+", name
        ):
            raise field[name].error("is no resource: write cpu, memory or one like nvidia.com/gpu")
    return found


def limits(owner: Field) -> Amounts:
    return amounts(owner["resources"]["limits"])


def requests(owner: Field) -> Amounts:
    """What is limited and not requested is requested in full."""
    resources = owner["resources"]
    resources.check(("requests", "limits"), refused={"claims": "there are no resource claims here"})
    asked, most = amounts(resources["requests"]), limits(owner)
    for name in asked.keys() & most.keys():
        if asked[name] > most[name]:
            raise resources["requests"][name].error("is more than its limit")
    return Counter({**most, **asked})
