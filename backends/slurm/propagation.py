"""Which of a submitter's resource limits `sbatch` would pass on at this site."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pilotage.backends.interface import LIMITS

# The last is where a node keeps its copy at a site with no shared configuration.
_USUAL_PLACES = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")
_SETTING = re.compile(r"(?im)^[ \t]*PropagateResourceLimits(Except)?[ \t]*=[ \t]*\"?([\w,]+)")


def propagated_limits(environ: Mapping[str, str]) -> frozenset[str]:
    """A site withholds those that only protect its login nodes. Asking `scontrol` would slow each submit."""
    for place in [environ["SLURM_CONF"]] if environ.get("SLURM_CONF") else _USUAL_PLACES:
        with suppress(OSError):
            return _chosen(Path(place).read_text(errors="replace"))
    return LIMITS


def _chosen(configuration: str) -> frozenset[str]:
    chosen = LIMITS
    for is_exception, text in _SETTING.findall(configuration):
        names = {name.removeprefix("RLIMIT_") for name in text.upper().split(",")}
        named = LIMITS if "ALL" in names else LIMITS & names
        chosen = LIMITS - named if is_exception else named
    return chosen
