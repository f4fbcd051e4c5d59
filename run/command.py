"""`pilotage run`: start a matcher and pilots, see some work through, and stop them."""

import os
import signal
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Protocol

from msgspec import Struct, structs

from pilotage.backends.slurm.allocation import find_allocation
from pilotage.client import Client
from pilotage.connection.patience import SilenceError
from pilotage.core.errors import PilotageError
from pilotage.core.model.ids import MAX_JOB_ID, IdSet
from pilotage.core.model.spec import Work
from pilotage.core.model.states import QUEUED, UNFINISHED, State
from pilotage.core.process.signals import SignalInbox
from pilotage.core.protocol import requests
from pilotage.core.protocol.launch import EXIT_OUT_OF_TIME
from pilotage.core.protocol.listener import LOOPBACK
from pilotage.core.protocol.messages import Command
from pilotage.core.protocol.requests import Impasse, Selector
from pilotage.core.units import plural
from pilotage.progress import Progress, StallWatch
from pilotage.records import Submission, labelled
from pilotage.run.pilots import Crew
from pilotage.run.printer import OutputPrinter
from pilotage.submit.resume.terms import Choice, Terms

_POLL_SECONDS = 0.1
_UNUSABLE_SECONDS = 10.0
_WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, *_WARNINGS)
_GPU_VARIABLES = ("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_GPUS")


class Observer(Protocol):
    """Hears how a run goes. `output` is called from a thread of its own, the others from the caller's."""

    def submitted(self, submission: Submission) -> None: ...

    def notice(self, message: str) -> None: ...

    def progress(self, progress: Progress) -> None: ...

    def output(self, data: bytes, stderr: bool) -> None:
        """A piece of a finished job's output. One job's pieces are never mixed with another's.

        BrokenPipeError stops the run, as SIGPIPE would.
        """


class RunResult(Struct, frozen=True):
    exit_code: int
    ids: IdSet
    """For `Client.summary`."""
    batch: int | None
    progress: Progress
    stopped: str | None = None
    """Why it ended with work left."""


def run(
    client: Client,
    work: Work | None,
    observer: Observer,
    *,
    quiet: bool = False,
    prints_kept: bool = False,
    choice: Choice = Choice.ASK,
    limit: int | None = None,
    environ: Mapping[bytes, bytes] | None = None,
) -> RunResult:
    """Run `work`, or whatever is queued. Call it from the main thread: it handles Ctrl-C and SIGTERM.

    With `prints_kept`, the stdout of the jobs that a resume keeps is printed too.
    """
    allocation = find_allocation(os.environ)
    settings = client.settings
    if allocation is None and settings.host is None:
        client.channel.settings = structs.replace(settings, host=LOOPBACK)
    crew = Crew(client.folder, settings, allocation, observer.notice)
    # The inbox outlasts the session: Slurm's second SIGTERM must not cut the matcher's farewell short.
    with (
        ExitStack() as outer,
        crew.standing_by(),
        client.channel.patience.through_outages(observer.notice),
        client.channel.session(create=work is not None, run=crew.run),
    ):
        # Before the submit, since other pilots may finish a job at once, and that one is to be printed.
        may_keep = work is not None and work.key is not None and not quiet
        done_before = client.select(state=[State.DONE.label]) if may_keep else IdSet()
        if work is None:
            submission, last_job = None, client.channel.status().last_job
            ids = client.select(Selector(states=UNFINISHED))
            if limit is not None:
                ids = ids.head(limit)
            elif ids:
                ids.add(last_job + 1, MAX_JOB_ID)  # What is queued meanwhile.
        else:
            submission = client.submit_work(work, choice=choice, limit=limit, environ=environ)
            observer.submitted(submission)
            ids = submission.ids
            if notice := _awaited_elsewhere(client, work, ids):
                observer.notice(notice)
        if allocation and not _uses_gpus(work) and any(map(os.environ.get, _GPU_VARIABLES)):
            observer.notice(
                "This allocation has GPUs, and no job asks for one, so none will see any: add --gpus 1."
            )
        supervisor = _Supervisor(client, crew, observer, ids, allocation is not None)
        signals = outer.enter_context(SignalInbox(_SIGNALS))
        with client.channel.patience.until(lambda silence: supervisor.gives_up(signals, silence)):
            to_print = IdSet() if quiet else ids - (IdSet() if prints_kept else done_before)
            exit_code = supervisor.see_through(signals, to_print, done_before)
            if work and work.key and submission and submission.kept < len(ids) and not supervisor.stopped:
                _look_back(client, work, client.terms(choice, limit, environ), ids, observer)
    batch = submission.batch if submission else None
    return RunResult(exit_code, ids, batch, supervisor.progress, supervisor.stopped)


def _look_back(client: Client, work: Work, terms: Terms, ids: IdSet, observer: Observer) -> None:
    from pilotage.submit.resume.final_check import look_back

    try:
        notes = look_back(client.channel, work, terms, ids)
    except PilotageError as error:  # The jobs have ended as they have, and the next run looks again.
        notes = [str(error)]
    for note in notes:
        observer.notice(note)


def _awaited_elsewhere(client: Client, work: Work, own: IdSet) -> str | None:
    """A run's pilots take only its own work, so they stand idle until others have run what that waits for."""
    named = IdSet(span for stage in work.stages for span in stage.dependencies.after_ids) - own
    if not named or not (awaited := client.select(Selector(named.spans(), states=UNFINISHED))):
        return None
    first = (client.select(Selector(awaited.spans(), states=QUEUED)) or awaited).first()
    count = plural(len(awaited), "job")
    return f"This run waits for {count} that its own pilots will not run. {client.why(first)}"


def _uses_gpus(work: Work | None) -> bool:
    if work is None:
        return True
    templates = (stage.template for stage in work.stages)
    return any(
        template.needs.resources.gpus or any(role.resources.gpus for role in template.roles)
        for template in templates
    )


class _Supervisor:
    def __init__(
        self, client: Client, crew: Crew, observer: Observer, ids: IdSet, in_allocation: bool
    ) -> None:
        self._in_allocation = in_allocation
        self._client, self._crew, self._observer, self._ids = client, crew, observer, ids
        self._began = time.monotonic()
        self._printer = OutputPrinter(client.folder, observer.output)
        self._unreported = IdSet()
        self._has_scope = self._more_to_print = False
        self._command: Command | None = None
        self._exit_code: int | None = None
        self._unusable_since: float | None = None
        self._trouble: str | None = None
        self.progress = Progress(labelled({}), 0.0)
        self.stopped: str | None = None

    def see_through(self, signals: SignalInbox, to_print: IdSet, kept: IdSet) -> int:
        self._unreported, self._printer.stdout_only = to_print, kept
        self._watch(0)
        try:
            if self.progress.unfinished:
                self._crew.start()
                self._work(signals)
                self._stop_pilots(signals)
        except BaseException as error:
            if isinstance(error, SilenceError) and self._exit_code is not None:
                error.exit_code = self._exit_code
                error.args = (f"{self.stopped}, with {error}",)
                self._observer.notice("The matcher does not answer, so the pilots are stopped without it.")
            self._crew.abandon(lambda: self._obey(signals))
            raise
        self._finish_printing(signals)
        if self._exit_code == EXIT_OUT_OF_TIME and not self.progress.unfinished:
            self._exit_code = self.stopped = None  # The last jobs ended while the pilots stopped.
        if self._exit_code is not None:
            return self._exit_code
        return 0 if self.progress.all_done else 1

    def gives_up(self, signals: SignalInbox, silence: float) -> bool:
        """Jobs run on while the matcher is silent, so the run waits as long as its pilots would."""
        insists = self._obey(signals)
        if self._exit_code is not None:
            return silence > (2 if insists else 5)
        settings = self._client.settings
        is_long = silence > max(settings.matcher_timeout, settings.request_timeout)
        return is_long and not self._client.channel.patience.obstacle

    def _work(self, signals: SignalInbox) -> None:
        stall = StallWatch(self._client, for_run=True)
        while self.progress.unfinished and self._exit_code is None:
            answer = self._attach()
            self._watch(_POLL_SECONDS)
            self._obey(signals)
            if self.progress.unfinished and self._exit_code is None:
                self._judge(answer)
                if notice := stall.check(self.progress, self._ids):
                    self._observer.notice(notice)

    def _attach(self) -> requests.AttachAnswer:
        answer = self._client.channel.attach(
            scope=None if self._has_scope else self._ids.spans(),
            expected=self._crew.size,
            settled=self._crew.settled and self._command is None,
            dead_launches=self._crew.dead_launches(),
            command=self._command,
        )
        self._has_scope = answer.has_scope
        if answer.trouble != self._trouble and answer.trouble:
            self._observer.notice(answer.trouble)
        self._trouble = answer.trouble
        return answer

    def _watch(self, wait: float) -> None:
        unreported = [] if self._printer.is_behind else self._unreported.spans()
        answer = self._client.channel.call(
            requests.Watch(self._ids.spans(), wait, unreported), requests.WatchAnswer
        )
        for start, stop in answer.ended:
            self._unreported.remove(start, stop)
        self._printer.add(answer.outputs)
        self._more_to_print = bool(answer.ended or (self._unreported and not unreported))
        self.progress = Progress(labelled(answer.counts), time.monotonic() - self._began)
        self._observer.progress(self.progress)

    def _judge(self, answer: requests.AttachAnswer) -> None:
        """End the run if its pilots can do no more."""
        left = plural(self.progress.unfinished, "job")
        failure = self._crew.tend(answer.pilots)
        if answer.impasse is not Impasse.UNUSABLE:
            self._unusable_since = None
        elif self._unusable_since is None:
            self._unusable_since = time.monotonic()
        if answer.impasse is Impasse.OUT_OF_TIME or self._crew.out_of_time:
            self._end(EXIT_OUT_OF_TIME, f"the pilots' time is up, with {left} left")
        elif failure:
            self._end(PilotageError.exit_code, failure)
        elif self._unusable_since and time.monotonic() - self._unusable_since > _UNUSABLE_SECONDS:
            why = answer.trouble or "the pilots that could fit them are gone"
            self._end(PilotageError.exit_code, f"no pilot can run the {left} left: {why}")

    def _end(self, exit_code: int, reason: str) -> None:
        if self._exit_code is None:
            self._exit_code, self.stopped = exit_code, reason

    def _obey(self, signals: SignalInbox) -> bool:
        """Returns whether the user insists, with a second Ctrl-C."""
        for number in signals.take():
            # Slurm sends SIGTERM twice, so only Ctrl-C can insist.
            if number == signal.SIGINT and self._exit_code == 128 + signal.SIGINT:
                self._command = Command.HURRY
            elif number == signal.SIGINT and self._exit_code is None:
                self._observer.notice("Stopping. Press Ctrl-C again to skip the jobs' grace time.")
            if number in _WARNINGS and self._in_allocation:
                self._end(EXIT_OUT_OF_TIME, f"{number.name} warned of the allocation's end")
            self._end(128 + number, f"stopped by {number.name}")
        if self._printer.error is not None:
            if isinstance(self._printer.error, BrokenPipeError):
                self._end(128 + signal.SIGPIPE, "its output was closed")
            self._end(PilotageError.exit_code, f"cannot print the jobs' output: {self._printer.error}")
        return self._command is Command.HURRY

    def _stop_pilots(self, signals: SignalInbox) -> None:
        self._command = self._command or Command.STOP
        pilots: list[requests.RunPilot] | None = None
        while not self._crew.stop(pilots, hurry=self._obey(signals)):
            pilots = self._attach().pilots
        self._attach()  # Any pilot that left without a word is now known to be dead.

    def _finish_printing(self, signals: SignalInbox) -> None:
        # A reader that does not read must not keep an interrupted run from ending.
        give_up = None
        self._watch(0)
        while self._more_to_print or not self._printer.wait(0.05):
            insists = self._obey(signals)
            if give_up is None and self._exit_code is not None and self._exit_code > 128:
                give_up = time.monotonic() + 1
            if insists or self._printer.error or (give_up and time.monotonic() > give_up):
                break
            if self._printer.is_behind:
                self._printer.wait(0.05)
            self._watch(0)
        self._obey(signals)
        self._printer.close()
