"""Jobs coming into the queue by a submission or a resume."""

from collections.abc import Iterator
from copy import deepcopy

from msgspec.structs import replace

from pilotage.core.errors import InputError
from pilotage.core.model.causes import JobCause, cause_of
from pilotage.core.model.ids import MAX_JOB_ID, IdSet, Spans
from pilotage.core.model.rows import BatchRow, Part, Sizes
from pilotage.core.model.spec import count_jobs
from pilotage.core.model.states import (
    PRESENT,
    QUEUED,
    UNSUCCESSFUL,
    HoldMark,
    State,
)
from pilotage.core.protocol.requests import Amendment, NewPart, Publish, Published
from pilotage.matcher.events.handler import Handler
from pilotage.matcher.state.resizing import lasting_sizes
from pilotage.store.queries.listing import resolve


class Admission(Handler):
    """Gives new jobs their IDs and parts, and queues them with the earlier jobs that a resume takes over."""

    def publish(self, request: Publish, in_use: IdSet, now: float) -> Published:
        """`in_use` is the work of live runs, which another's edits must not retire."""
        jobs = self._jobs
        identities = [part.identity for part in request.parts]
        if request.basis is not None and next(jobs.archive.parts_like(identities, request.basis), None):
            return Published(None)  # The same work arrived meanwhile: share its jobs.
        sequences, last_job = self._number(request.parts, IdSet(request.again))
        ids = IdSet(span for sequence in sequences for span in sequence)
        self._check(request, sequences, ids, last_job)
        parts = [self._resolved(part, ids) for part in request.parts]
        old = ids & jobs.everything()
        kept, moving = jobs.having(old, {State.DONE}), jobs.having(old, QUEUED | UNSUCCESSFUL)
        fresh = ids - old
        jobs.counters.job = last_job
        batch = BatchRow(
            id=jobs.counters.batch + 1,
            token=request.token,
            source=request.source,
            environment=request.environment,
            ids=ids.spans(),
            created_at=now,
            key=request.key,
            resumable=request.resumable,
            kept=len(kept),
            max_running=request.max_running,
            max_failures=request.max_failures,
            round=request.round,
            limits=request.limits,
            submitter=request.submitter,
        )
        jobs.add_batch(batch, request.home)
        if old or request.again:
            batch = self._with_lasting_limit(batch)
        retired = self._retire(batch, ids, in_use, request.partial) if request.resumable else 0
        restored = self._restore(kept)
        displaced = self._displaced_by(restored, batch) - ids - in_use if not request.partial else IdSet()
        self._mark_replaced((IdSet(request.again) - ids) | displaced)
        if moving:
            self._queue.remove(moving)
        self._inherit_learning(batch)
        jobs.columns.retired.fill(old.spans(), 0)
        if old:
            self._granting.hand_over(old, batch.id)
        retried = [list(self._retried(part, kept)) for part in request.parts]
        first_part = jobs.counters.part + 1
        dependent = self._add_parts(batch, parts, sequences, kept)
        for part, found in enumerate(retried, first_part):
            indexed = jobs.part(part)
            for sizes, positions in found:
                spans = (span for each in positions for span in indexed.ids.between(*each))
                jobs.columns.parts.fill(spans, jobs.resized_part(indexed.part, sizes))
        if request.held:
            jobs.columns.holds.fill(fresh.spans(), HoldMark.BLOCKED)
        self._lifecycle.queue_up(fresh | moving, dependent, anew=bool(old))
        return Published(batch, retired, jobs.slurm_id(ids.first()))

    def amend(self, amendments: list[Amendment]) -> int:
        """Returns how many were stored: a job may have been forgotten meanwhile."""
        wanted = [each for each in amendments if self._jobs.state(each.key[0]) is State.DONE]
        for each in wanted:
            self._jobs.save_footprint(each.key, each.batch, each.footprint)
        return len(wanted)

    def _number(self, parts: list[NewPart], again: IdSet) -> tuple[list[Spans], int]:
        """Returns each part's IDs by position, and the last ID. Forgotten and `again` jobs get new IDs."""
        last, sequences = self._jobs.counters.job, []
        for part in parts:
            sequence: Spans = []
            for first, count in part.reuse or [(0, count_jobs(part.indices))]:
                if first and first + count > self._jobs.counters.job + 1:
                    raise InputError(f"there is no job {first + count - 1} to resume")
                for start, stop, is_new in self._places(first, count, again):
                    if is_new:
                        start, stop = last + 1, last + 1 + stop - start
                        last = stop - 1
                    if sequence and sequence[-1][1] == start:
                        start = sequence.pop()[0]
                    sequence.append((start, stop))
            sequences.append(sequence)
        return sequences, last

    def _inherit_learning(self, batch: BatchRow) -> None:
        """A rerun of the same work starts from what the last one had learnt about its sizes."""
        if batch.key is None or not self._queue.learners:
            return
        for earlier in reversed(self._jobs.archive.versions_of(batch.key)):
            if recent := self._jobs.tally(earlier.id).recent:
                self._jobs.edit_tally(batch.id).recent = deepcopy(recent)
                self._queue.add_learners(batch.id)
                return

    def _mark_replaced(self, ids: IdSet) -> None:
        jobs = self._jobs
        jobs.move_all(replaced := jobs.having(ids, {State.DONE}), State.DONE, JobCause.REPLACED)
        jobs.columns.retired.fill(replaced.spans(), 1)

    def _restore(self, kept: IdSet) -> IdSet:
        """Unmarks and returns the replaced jobs that are kept after all, as when an edit is undone."""
        jobs = self._jobs
        marked = IdSet(
            (start, stop)
            for start, stop, number in jobs.columns.reasons.runs(kept.spans())
            if number and cause_of(jobs.reason(start)) is JobCause.REPLACED
        )
        jobs.move_all(marked, State.DONE)
        return marked

    def _displaced_by(self, restored: IdSet, batch: BatchRow) -> IdSet:
        """The jobs that the workflow's last version had under the names of these."""
        jobs = self._jobs
        labels = {indexed.part.label for indexed, _ in jobs.by_part(restored)} - {None}
        last = jobs.archive.versions_of(batch.key or "")[-1:] if labels else []
        parts = (part for earlier in last for part in jobs.archive.parts_of(earlier.id))
        return IdSet(span for part in parts if part.label in labels for span in part.ids)

    def _places(self, first: int, count: int, again: IdSet) -> list[tuple[int, int, bool]]:
        if not first:
            return [(0, count, True)]
        named = IdSet([(first, first + count)])
        reused = self._jobs.having(named, PRESENT) - again
        return sorted(
            [(*span, False) for span in reused.spans()] + [(*span, True) for span in (named - reused).spans()]
        )

    def _retried(self, new: NewPart, kept: IdSet) -> Iterator[tuple[Sizes, Spans]]:
        """Yields the sizes that the user gave the part's earlier jobs, with the positions of those jobs."""
        found: dict[int, Spans] = {}
        position = 0
        for first, count in new.reuse:
            running = self._jobs.having(IdSet([(first, first + count)] * bool(first)), PRESENT) - kept
            for start, stop, part in self._jobs.columns.parts.runs(running.spans()):
                if self._jobs.part(part).part.submitted:
                    found.setdefault(part, []).append((position + start - first, position + stop - first))
            position += count
        return ((lasting_sizes(self._jobs.part(part).part, new.template), at) for part, at in found.items())

    def _with_lasting_limit(self, batch: BatchRow) -> BatchRow:
        """What `modify --max-running` gave the work holds, until the work itself asks for another limit."""
        for earlier in self._jobs.archive.versions_of(batch.key or "")[-1:]:
            if earlier.submitted_max_running == (batch.max_running or 0):
                self._jobs.limit_batch(batch.id, earlier.max_running or 0)
        return self._jobs.batch(batch.id)

    def _check(self, request: Publish, sequences: list[Spans], ids: IdSet, last_job: int) -> None:
        if last_job >= MAX_JOB_ID:
            raise InputError(f"this state folder has used up its {MAX_JOB_ID:,} job IDs: use another --dir")
        counts = [sum(stop - start for start, stop in sequence) for sequence in sequences]
        if counts != [count_jobs(part.indices) for part in request.parts] or sum(counts) != len(ids):
            raise InputError("the jobs to resume do not line up with the work")
        named = IdSet(span for part in request.parts for span in part.dependencies.given_ids)
        if missing := named - self._jobs.having(named, PRESENT):
            for part in request.parts:
                part.dependencies.refuse_missing(missing)

    def _resolved(self, part: NewPart, own: IdSet) -> NewPart:
        """Returns the part with the jobs that its conditions name.

        A resume with `--after all` names the work's own jobs, which must not wait for themselves.
        """
        needs = part.dependencies
        conditions = list(needs.conditions)
        for place, condition in enumerate(conditions):
            if condition.job is not None:
                ids = resolve(condition.job, self._jobs.archive, self._jobs.columns)
                if not ids or ids & own:
                    problem = "a job of the same work" if ids else "no job of this state folder"
                    raise InputError(f"Job dependency problem: {condition} names {problem}")
                conditions[place] = replace(condition, ids=ids.spans())
        if not (conditions or needs.given_ids):
            return part
        after, after_any = ((IdSet(spans) - own).spans() for spans in (needs.after_ids, needs.after_any_ids))
        needs = replace(needs, conditions=tuple(conditions), after_ids=after, after_any_ids=after_any)
        return replace(part, dependencies=needs)

    def _add_parts(self, batch: BatchRow, parts: list[NewPart], sequences: list[Spans], kept: IdSet) -> IdSet:
        """Returns the jobs that have dependencies. Done jobs stay with the parts that they ran under."""
        base, dependent = self._jobs.counters.part + 1, IdSet()
        for place, (new, sequence) in enumerate(zip(parts, sequences, strict=True)):
            if needs := new.dependencies:
                needs = needs.shifted(base)
                dependent.update(sequence)
            part = Part(
                base + place,
                batch.id,
                new.template,
                sequence,
                new.indices,
                new.chunks,
                new.identity,
                needs,
                new.label,
                array=self._array_job(sequence) if new.indices else 0,
            )
            self._jobs.add_part(part, IdSet(sequence) - kept)
        return dependent

    def _array_job(self, sequence: Spans) -> int:
        first = sequence[0][0]
        is_resumed = self._jobs.state(first) in PRESENT
        return (is_resumed and self._jobs.part_of(first).part.array_job) or sequence[-1][1] - 1

    def _retire(self, batch: BatchRow, ids: IdSet, in_use: IdSet, partial: bool) -> int:
        """Kills the queued jobs that only earlier versions of this work had. Returns how many."""
        jobs, gone = self._jobs, IdSet()
        for earlier in jobs.archive.versions_of(batch.key or ""):
            theirs = IdSet(earlier.ids)
            lacking = theirs - ids
            if not lacking:
                jobs.changes.superseded.append(earlier.id)
            elif not partial and (earlier.resumable or lacking != theirs):
                gone |= lacking
        gone = jobs.having(gone - in_use, PRESENT)
        jobs.columns.retired.fill(gone.spans(), 1)
        queued = jobs.having(gone, QUEUED)
        self._lifecycle.end_all(queued, State.KILLED, JobCause.RETIRED)
        return len(queued)
