"""Jobs' histories, without the attempts that depend on timing."""

from itertools import groupby


def histories(site):
    """Each job's outcomes, less `returned` ones, and with repeated interruptions or losses as one.

    Slurm signals a step's processes one by one, the agent last. In between, the agent may report an attempt
    and be granted the job again, which it then hands back or has to interrupt. A prefetched job, and one
    whose grant died with a matcher, are also `returned`.
    """
    return [list(_condensed(outcomes)) for outcomes in site.outcomes()]


def _condensed(outcomes):
    for outcome, alike in groupby(each for each in outcomes if each != "returned"):
        yield from [outcome] if outcome in ("interrupted", "lost") else alike
