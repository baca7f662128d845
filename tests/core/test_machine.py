"""The limits that a container, a job or the user sets on memory and threads."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import threadpoolctl

import opdef
from opdef.core import machine
from opdef.core.threads import limit_blas_threads
from tests.helpers import run, script

V1 = "5:cpu,cpuacct:/slurm/job_7\n4:memory:/slurm/job_7\n1:name=systemd:/other\n0::/other\n"
V2 = "0::/system.slice/a:b.service\n"


def version_1(group, memory, quota):
    files = {"memory/{}/memory.limit_in_bytes": memory, "cpu/{}/cpu.cfs_quota_us": quota}
    return {name.format(group): text for name, text in (files | {"cpu/{}/cpu.cfs_period_us": 100}).items()}


def version_2(group, memory, quota):
    return {f"{group}/memory.max": memory, f"{group}/cpu.max": f"{quota} 100"}


@pytest.mark.skipif(not hasattr(os, "sysconf"), reason="there are no control groups")
@pytest.mark.parametrize(
    ("memberships", "files", "limited"),
    [
        (V2, version_2("system.slice/a:b.service", 4096, 250) | version_2("system.slice", 8192, 800), True),
        (V2, version_2("system.slice/a:b.service", "max", "max") | version_2("system.slice", 4096, 250), True),
        (V2, version_2("user.slice", 4096, 250), False),
        (V1, version_1("slurm/job_7", 4096, 250) | version_1(".", 2**63 - 4096, -1), True),
        (V1, version_1("slurm/job_7", 2**63 - 4096, -1) | version_1("slurm", 4096, 250), True),
        (V1, version_1(".", 4096, 250), True),
        (V1, version_1("other", 4096, 250), False),
    ],
)
def test_the_tightest_limit_on_the_process_counts(memberships, files, limited, tmp_path, monkeypatch):
    for name, text in (files | {"memberships": memberships.strip()}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIPS", tmp_path / "memberships")
    assert (machine.memory_bytes.__wrapped__() == 4096) == limited
    assert machine._cpu_quota.__wrapped__() == (3 if limited else None)


def test_memory_is_known_without_sysconf_as_on_windows(monkeypatch):
    monkeypatch.delattr(os, "sysconf", raising=False)
    assert machine.memory_bytes.__wrapped__() == psutil.virtual_memory().total


def blas_threads():
    return {library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"}


def threads_seen(rows, **flags):
    """How many threads ran an op's kernel, and the most that BLAS had meanwhile."""
    threads, blas = set(), set()

    class Watched(opdef.OpMaker, type="watched"):
        X = opdef.Input("... N N")
        Out = opdef.Output("... N N")

    @opdef.kernel(Watched)
    def compute(ctx, X):
        threads.add(threading.get_ident())
        blas.update(blas_threads())
        time.sleep(0.01)
        return X + 1

    with opdef.flags(**flags):
        run(lambda x: opdef.ops.inv(Watched.call(x)), np.tile(np.eye(64), (rows, 1, 1)))
    return len(threads), max(blas)


@pytest.mark.parametrize(("rows", "flags"), [(500, {}), (1, {"num_threads": 2})])
def test_threadpool_limits_is_a_cap(rows, flags):
    with threadpoolctl.threadpool_limits(1):
        assert threads_seen(rows, **flags) == (1, 1)
        assert blas_threads() == {1}


def test_a_cap_of_two_is_shared_out_and_not_passed(monkeypatch):
    monkeypatch.setattr("opdef.core.threads.cpu_count", lambda: 2)
    with threadpoolctl.threadpool_limits(2):
        assert threads_seen(500) == (2, 1)


def test_omp_num_threads_is_a_cap(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert script(f"import runpy\nprint(*runpy.run_path({__file__!r})['threads_seen'](500))", tmp_path) == ["1", "1"]


def test_runs_that_overlap_leave_blas_as_it_was_and_free_for_others_to_limit():
    before, first, second = blas_threads(), limit_blas_threads(1), limit_blas_threads(1)
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        with second:
            other.submit(first.__exit__, None, None, None).result()
            assert blas_threads() == {1}
        assert blas_threads() == before
        with threadpoolctl.threadpool_limits(1):
            assert blas_threads() == {1}
