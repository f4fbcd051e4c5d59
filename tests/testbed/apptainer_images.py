"""A real Apptainer and BusyBox images for it, kept under build/ between test runs."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"


@dataclass(frozen=True)
class Apptainer:
    executable: Path
    image: Path
    noshell_image: Path
    sandbox: Path

    @property
    def env(self):
        """The present environment, with `apptainer` on its PATH."""
        return {**os.environ, "PATH": f"{self.executable.parent}:{os.environ['PATH']}"}


def find_apptainer():
    return shutil.which("apptainer", path=f"{os.environ['PATH']}:{BUILD}/apptainer/bin")


def build_images(executable):
    folder = BUILD / "images"
    apptainer = Apptainer(
        Path(executable), folder / "busybox.sif", folder / "noshell.sif", folder / "sandbox"
    )
    subprocess.run([Path(__file__).with_name("apptainer-image"), folder], env=apptainer.env, check=True)
    return apptainer
