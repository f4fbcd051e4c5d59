"""`pilotage.joblib`, with the real joblib and scikit-learn."""

import os
import sys
import time
from pathlib import Path

import joblib
import pytest
from joblib import Parallel, delayed

import pilotage.joblib
from commands import PATIENCE
from waiting import wait_until

SEARCH = """
import glob, os, time
import joblib, numpy, pilotage.joblib
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

def score(model, X, y):
    node = os.environ.get("PILOTAGE_JOB_ID") and os.environ["SLURMD_NODENAME"]
    if node:  # No fit ends before every node has begun one.
        open(f"on-{node}", "w").close()
        while len(glob.glob("on-*")) < 2:
            time.sleep(0.05)
    return model.score(X, y)

def search():
    grid = {"C": [0.01, 1, 100], "kernel": ["linear", "rbf"]}
    return GridSearchCV(SVC(), grid, scoring=score, cv=3).fit(*load_iris(return_X_y=True))

serial = search()
with joblib.parallel_config(backend="pilotage"):
    spread, width = search(), joblib.effective_n_jobs()
scores = [each.cv_results_["mean_test_score"].tolist() for each in (serial, spread)]
print(scores[0] == scores[1], len(set(scores[0])) > 2, serial.best_params_ == spread.best_params_, width)
"""


@pytest.fixture(scope="module")
def pool():
    with pilotage.Executor(cpus=3) as pool:
        yield pool


@pytest.fixture
def backend(pool):
    with joblib.parallel_config(backend="pilotage", executor=pool):
        yield


def test_a_grid_search_uses_every_node_and_equals_the_serial_one(slurm, tmp_path):
    (tmp_path / "search.py").write_text(SEARCH)
    job = slurm.sbatch(f'"{sys.executable}" search.py', "--nodes=2", "--cpus-per-task=1", cwd=tmp_path)
    ended = slurm.wait(job)
    assert (ended.state, ended.output.splitlines()[-1]) == ("COMPLETED", "True True True 2"), ended.output
    assert (len(list(tmp_path.glob("on-*"))), list(tmp_path.glob(".pilotage*"))) == (2, [])


def test_tasks_run_on_pilots_and_come_back_in_order(backend):
    assert [joblib.effective_n_jobs(n) for n in (None, -1, -2, 7)] == [3, 3, 2, 7]
    assert Parallel()(delayed(pow)(n, 2) for n in range(2000)) == [n * n for n in range(2000)]
    assert all(Parallel(return_as="generator")(delayed(os.getenv)("PILOTAGE_PILOT") for _ in range(3)))
    nested = delayed(lambda: Parallel(n_jobs=2)(delayed(abs)(n) for n in (-1, -2)))
    assert Parallel()([nested()]) == [[1, 2]]


def test_n_jobs_is_a_limit(backend, tmp_path):
    def company(n):
        (own := tmp_path / str(n)).touch()
        time.sleep(0.1)
        seen = len(list(tmp_path.iterdir()))
        own.unlink()
        return seen

    assert max(Parallel(n_jobs=2, batch_size=1)(delayed(company)(n) for n in range(10))) <= 2


def test_an_error_is_raised_and_ends_the_other_tasks(backend, tmp_path):
    def task(fails):
        if not fails:
            (tmp_path / "new").write_text(str(os.getpid()))
            (tmp_path / "new").rename(tmp_path / "pid")
            time.sleep(600)
        while not (tmp_path / "pid").exists():
            time.sleep(0.02)
        raise KeyError("no such column")

    with Parallel() as parallel:
        with pytest.raises(KeyError, match="no such column"):
            parallel(delayed(task)(fails) for fails in (False, True))
        wait_until(lambda: not Path("/proc", (tmp_path / "pid").read_text()).exists(), PATIENCE)
        assert parallel(delayed(abs)(n) for n in (-1, -2)) == [1, 2]


def test_settings_are_refused_beside_an_executor(pool):
    with pytest.raises(pilotage.InputError, match=r"^cpus is for a new executor"):
        joblib.parallel_config(backend="pilotage", executor=pool, cpus=2)
