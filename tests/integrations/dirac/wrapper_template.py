"""Stands in for DIRAC's job wrapper, which needs its services. It becomes the job's Executable."""

import json
import os

with open(f"{__file__}.json") as file:
    job = json.load(file)["Job"]
os.execv("/bin/sh", ["sh", job["Executable"]])
