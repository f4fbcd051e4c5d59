"""python -m pilotage.harness.simulator SEEDS"""

import argparse
import sys
import time

from pilotage.core.errors import InputError
from pilotage.core.units import parse_ranges, plural
from pilotage.harness.simulator.simulation import simulate


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m pilotage.harness.simulator",
        description="Run the matcher and the agent under faults drawn from seeds. Exits 1 if a seed fails.",
    )
    parser.add_argument("seeds", help="a range such as 1-500, or one seed, which is replayed with its story")
    try:
        seeds = [seed for some in parse_ranges(parser.parse_args().seeds) for seed in some]
    except InputError as error:
        parser.error(str(error))
    failed = jobs = attempts = faults = 0
    for verdict in map(simulate, seeds):
        if len(seeds) == 1:
            print(*verdict.story, sep="\n")
        if verdict.problem:
            failed += 1
            print(f"seed {verdict.seed} FAILED: {verdict.problem}", flush=True)
        jobs, attempts, faults = jobs + verdict.jobs, attempts + verdict.attempts, faults + verdict.faults
    print(
        f"{plural(len(seeds), 'seed')}, {failed:,} failed: {plural(jobs, 'job')}, "
        f"{plural(attempts, 'attempt')}, {plural(faults, 'fault')}, {time.process_time():.1f}s of CPU",
        file=sys.stderr,
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
