"""A Hydra application, which saves the name of the job that ran it."""

import os
from pathlib import Path

import hydra


@hydra.main(version_base=None)
def train(config):
    Path(f"rate-{config.rate}.txt").write_text(os.environ["SLURM_ARRAY_TASK_ID"])


if __name__ == "__main__":
    train()
