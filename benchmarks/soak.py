"""Real jobs on four pilots, with a matcher, a pilot or a worker killed about every second.

    python benchmarks/soak.py [--jobs 50000] [--seed 0]

Exits 1 unless every job is Done, with exactly one accepted result and that attempt's output.
"""

import argparse
import os
import random
import signal
import sys
import time
from collections import Counter

from pilotage.ce.processes import tree
from pilotage.core.protocol.requests import Selector
from pilotage.harness.audit import BrokenPromise, expect
from pilotage.harness.processes import contained_folder
from pilotage.harness.site import SHORT_LEASE, Site

PILOTS, CPUS = 4, 4
STUCK_SECONDS = 120


class Soak:
    def __init__(self, site: Site, seed: int) -> None:
        self.site, self.random = site, random.Random(seed)
        self.matcher = site.matcher(SHORT_LEASE)
        self.pilots = [site.pilot(f"p{number}", CPUS) for number in range(PILOTS)]
        self.kills: Counter[str] = Counter()

    def kill_matcher(self) -> bool:
        expect(self.matcher.poll() is None, f"the matcher died by itself: {self.site.said(self.matcher)}")
        self.site.kill(self.matcher)
        self.matcher = self.site.matcher(SHORT_LEASE)
        return True

    def kill_pilot(self) -> bool:
        number = self.random.randrange(PILOTS)
        pilot = self.pilots[number]
        expect(pilot.poll() is None, f"a pilot died by itself: {self.site.said(pilot)}")
        self.site.kill(pilot)
        self.pilots[number] = self.site.launch_pilot(f"p{number}", CPUS)
        return True

    def kill_worker(self) -> bool:
        children = tree.children_finder()
        workers = [
            pid
            for pilot in self.pilots
            for fork_server in children(pilot.pid)
            for pid in children(fork_server)
        ]
        self.site.signal(self.random.sample(workers, min(len(workers), 1)), signal.SIGKILL)
        return bool(workers)

    def victims(self):
        """Each kind in every three, so that even a short soak has them all."""
        kinds = [("matchers", self.kill_matcher), ("pilots", self.kill_pilot), ("workers", self.kill_worker)]
        while True:
            yield from self.random.sample(kinds, len(kinds))

    def run(self, jobs: int, line: str) -> None:
        self.site.submit_many(jobs, f"{line}; echo $PILOTAGE_JOB_ID $PILOTAGE_ATTEMPT")
        finished = 0
        moved_at = killed_at = time.monotonic()
        for kind, kill in self.victims():
            # A slow restart of the matcher shortens the pause, but never to nothing.
            time.sleep(max(killed_at + self.random.uniform(0.5, 1.3) - time.monotonic(), 0.2))
            counts = self.site.client.status().jobs
            if counts["Done"] + counts["Failed"] > finished:
                finished, moved_at = counts["Done"] + counts["Failed"], time.monotonic()
            if finished >= jobs and len(self.kills) == 3:
                return
            expect(time.monotonic() - moved_at < STUCK_SECONDS, f"jobs are stuck: {counts}")
            killed_at = time.monotonic()
            self.kills[kind] += kill()

    def check(self) -> Counter[str]:
        site, outcomes, expected = self.site, Counter(), []
        site.audit()
        for job in site.client.jobs():
            expect(job.state == "Done", f"job {job.id} is {job.state}: {job.reason}")
            outcomes.update(attempt.outcome for attempt in job.attempts)
            expected.append(f"{job.id} {job.attempts[-1].number}\n")
        output = b"".join(site.client.logs(Selector())).decode()
        expect(output == "".join(expected), "the kept output is not that of the accepted attempts")
        expect(
            "internal error" not in site.state.matcher_log.read_text(), "the matcher met an internal error"
        )
        return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=0, help="for the order of the kills")
    parser.add_argument("--line", default="sleep 0.02", help="what each job runs")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with contained_folder() as folder:
        began = time.monotonic()
        try:
            soak = Soak(Site(folder, os.getpid()), args.seed)
            soak.run(args.jobs, args.line)
            seconds, outcomes = time.monotonic() - began, soak.check()
        except BrokenPromise as error:
            print(f"FAILED: {error}")
            return 1
    print(f"{args.jobs:,} jobs Done in {seconds:.0f} s: none lost, none stuck, one accepted result each")
    print("killed:", ", ".join(f"{count} {kind}" for kind, count in sorted(soak.kills.items())))
    print("attempts:", ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common()))
    return 0


if __name__ == "__main__":
    sys.exit(main())
