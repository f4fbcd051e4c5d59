"""A user's folder, whose work is resumed on a real matcher and pilot that several tests share."""

import os
from pathlib import Path

import pytest

from commands import PATIENCE, Pilotage
from pilotage import Client


class Project:
    def __init__(self, client, folder):
        self.client, self.folder = client, Path(folder)
        self.notes = ""
        self._newest = 0

    def write(self, name, text):
        """A text that begins with #! is made executable."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)

    def read(self, name):
        return (self.folder / name).read_text()

    def start(self, form, *args, resume=True, **options):
        self.batch = getattr(self.client, f"submit_{form}")(*args, resume=resume, **options)
        self.notes = "\n".join(self.batch.notes)

    def finish(self, failures=0):
        """Returns the name, or else the index, of each job that is new."""
        records = self.batch.wait(PATIENCE)
        unsuccessful = [(job.command, job.reason) for job in records if job.state != "Done" or job.reason]
        assert failures is None or len(unsuccessful) == failures, unsuccessful
        new = sorted(job.name or job.index for job in records if job.id > self._newest)
        self._newest = max(self._newest, records[-1].id)
        return new

    def run(self, form, *args, failures=0, **options):
        self.start(form, *args, **options)
        return self.finish(failures)

    def lines(self, *lines, **options):
        self.write("tasks.txt", "\n".join(lines))
        return self.run("file", "tasks.txt", **options)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Pilotage(tmp_path_factory.mktemp("service")) as commands:
        commands.start_matcher()
        commands.start_pilot("--cpus", 4)
        with Client(commands.state) as client:
            yield client


@pytest.fixture
def project(service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return Project(service, os.getcwd())
