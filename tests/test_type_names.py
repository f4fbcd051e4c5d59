"""A type's name stands for one thing, so that a search for it finds that thing."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def test_only_the_two_documented_jobs_share_a_name():
    files = defaultdict(set)
    for package in ROOT.glob("*/__init__.py"):
        for path in package.parent.rglob("*.py"):
            for node in ast.parse(path.read_text()).body:
                if isinstance(node, ast.ClassDef):
                    files[node.name.lstrip("_")].add(str(path.relative_to(ROOT)))
    shared = {name: paths for name, paths in files.items() if len(paths) > 1}
    assert shared == {"Job": {"api/handles.py", "ce/job.py"}}
