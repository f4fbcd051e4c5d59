"""python -m pilotage.harness.simulator SEEDS"""

import argparse
import gc
import sys
import time
from collections import Counter

from pilotage.core.errors import InputError
from pilotage.core.units import parse_ranges, plural
from pilotage.harness.simulator.simulation import simulate


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m pilotage.harness.simulator",
        description="Run the matcher and the agent under faults drawn from seeds. Exits 1 if a seed fails.",
    )
    parser.add_argument("seeds", help="a range such as 1-500, or one seed, which is replayed with its story")
    parser.add_argument("--counts", action="store_true", help="say how many seeds met each kind of fault")
    arguments = parser.parse_args()
    try:
        seeds = [seed for some in parse_ranges(arguments.seeds) for seed in some]
    except InputError as error:
        parser.error(str(error))
    failed = jobs = attempts = 0
    reached = Counter[str]()
    for result in map(simulate, seeds):
        if len(seeds) == 1:
            print(*result.story, sep="\n")
        if result.problem:
            failed += 1
            print(f"seed {result.seed} FAILED: {result.problem}", flush=True)
        jobs, attempts = jobs + result.jobs, attempts + result.attempts
        reached.update(result.reached.keys())
    for situation, count in sorted(reached.items()) if arguments.counts else ():
        print(f"{count:9,}  {situation}")
    print(
        f"{plural(len(seeds), 'seed')}, {failed:,} failed: {plural(jobs, 'job')}, "
        f"{plural(attempts, 'attempt')}, {time.process_time():.1f}s of CPU",
        file=sys.stderr,
    )
    return 1 if failed else 0


if __name__ == "__main__":
    gc.freeze()  # Every full collection would walk all the modules again.
    gc.set_threshold(50_000)
    sys.exit(main())
