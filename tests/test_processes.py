"""The whole product from many threads, after a fork, under joblib, and with no writable cache."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from workload import JOBS, run_job

import divergia as dv

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture(scope="module")
def expected():
    return [run_job(name) for name in JOBS]


def run_script(script, **options):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **options)


def test_many_threads_agree_with_one(expected):
    names = [name for name in JOBS for _ in range(4)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(run_job, names))
    for k, answer in enumerate(answers):
        np.testing.assert_allclose(answer, expected[k // 4], rtol=1e-12, err_msg=names[k])


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_children_work_after_their_parent_has(expected):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        answers = pool.map_async(run_job, JOBS).get(timeout=200)
    for name, answer, truth in zip(JOBS, answers, expected, strict=True):
        np.testing.assert_allclose(answer, truth, rtol=1e-12, err_msg=name)


def test_joblib_workers_agree_on_their_fewer_threads(expected):
    answers = joblib.Parallel(n_jobs=2, timeout=200)(map(joblib.delayed(run_job), JOBS))
    for name, answer, truth in zip(JOBS, answers, expected, strict=True):
        np.testing.assert_allclose(answer, truth, rtol=1e-6, atol=1e-9, err_msg=name)


@needs_fork
def test_a_fork_waits_for_a_thread_that_is_compiling():
    script = """
import os, signal, threading, time
from numba.core.compiler_lock import global_compiler_lock
import divergia as dv

solve, held = dv.transport.solve, threading.Event()
def compile_slowly():
    with global_compiler_lock:
        held.set()
        time.sleep(0.5)
threading.Thread(target=compile_slowly).start()
held.wait()
if os.fork() == 0:
    signal.alarm(60)
    print(solve([[1, 3], [3, 1]]).value, flush=True)
    os._exit(0)
os.wait()
"""
    assert run_script(script).stdout == "1.0\n"


def test_a_thread_may_outlive_the_main_one():
    script = """
import threading
from divergia._core.threads import map_blocks

def work():
    threading.main_thread().join()
    print(sum(map(len, map_blocks(range, 1000, 1e6))))
threading.Thread(target=work).start()
"""
    assert run_script(script, env=os.environ | {"DIVERGIA_NUM_THREADS": "2"}).stdout == "1000\n"


def test_the_main_job_runs_with_nowhere_to_cache(tmp_path):
    package = tmp_path / "divergia"
    shutil.copytree(Path(dv.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in a folder's place stops the superuser too, whom permissions do not.
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    nowhere = str(package / "__pycache__")
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], nowhere)
    before = sorted(tmp_path.rglob("*"))
    script = """
import divergia as dv
print(dv.__file__)
print(dv.transport.solve([[0, 1], [1, 0]], reg=1, divergence="tsallis:2").plan[0, 0].round(6))
"""
    done = run_script(script, cwd=tmp_path, env=os.environ | blocked)
    # The plan's entries are 1/4 +- 1/(16 reg).
    assert (done.stdout.split(), done.stderr) == ([str(package / "__init__.py"), "0.3125"], "")
    assert sorted(tmp_path.rglob("*")) == before
