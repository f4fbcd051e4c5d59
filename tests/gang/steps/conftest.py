import pytest

from commands import Pilotage


class TwoNodes(Pilotage):
    """A matcher, and two pilots with 4 CPUs and two GPUs each."""

    def boot(self, names):
        self.start_matcher()
        for number, name in enumerate(names, 1):
            env = {"SLURMD_NODENAME": name, "CUDA_VISIBLE_DEVICES": "0,1", "SLURM_CONF": "/dev/null"}
            self.start_pilot("--name", f"p{number}", "--cpus", 4, "--grace", "5s", env=env)
        return self

    def sbatch(self, flags, body):
        """Returns the job's ID."""
        script = self.write("job.sbatch", f"#!/bin/bash\n#SBATCH --output=out {flags}\n{body}\n")
        (self.folder / "out").unlink(missing_ok=True)
        return self.submit(script)["first"]

    def run_script(self, flags, body, state="Done"):
        job = self.sbatch(flags, body)
        [ended] = self.wait_for(job, "Done", "Failed", timeout=170)
        assert ended["state"] == state, (ended["reason"], self.output)
        return self.output

    @property
    def output(self):
        return path.read_text() if (path := self.folder / "out").exists() else ""


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, request):
    """Their names are the module's NODE_NAMES. With none they have the host's, which MPI can look up."""
    with TwoNodes(tmp_path_factory.mktemp("nodes")) as commands:
        yield commands.boot(getattr(request.module, "NODE_NAMES", (None, None)))
