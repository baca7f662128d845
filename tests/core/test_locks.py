"""Ctrl-C and forks, at the moments when they could leave something half done."""

import os
import re
import signal
from pathlib import Path

import pytest

import opdef
from opdef.core import locks
from tests.helpers import script

EIGVALSH = """
import os, signal, sys, threading, time
import numpy as np
import opdef
from opdef.core import jit

jit.PATIENCE = 0.1

def trace():
    with opdef.program_guard(opdef.Program()) as program:
        total = opdef.ops.sum(opdef.ops.eigvalsh(opdef.data("x", ["B", 3, 3], "float64")))
    executor, feed = opdef.Executor(), {"x": np.tile(np.eye(3), (200_000, 1, 1))}
    assert "# compiled" in executor.explain(program, feed, [total])
    return int(executor.run(program, feed, [total])[0])

def on_import(hook):
    class Watcher:
        def find_spec(self, name, *_):
            hook(name)
    sys.meta_path.insert(0, Watcher())

def in_a_child(work):
    if not (child := os.fork()):
        signal.alarm(60)
        print(work(), flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")


def test_runs_work_after_ctrl_c_in_each_stage_of_loading(tmp_path):
    source = """
stages = ["opdef.ops.linalg.svd", "opdef.runtime.plan", "opdef.backends.cpu.forms.moving", "llvmlite.binding.ffi"]

def interrupt(name):
    if name in stages:
        stages.remove(name)
        signal.raise_signal(signal.SIGINT)

on_import(interrupt)
for attempt in range(len(stages) + 1):
    try:
        print(trace())
        break
    except KeyboardInterrupt:
        print("interrupted")
print(*stages)
"""
    *interruptions, result = script(EIGVALSH + source, tmp_path)
    assert (set(interruptions), result) == ({"interrupted"}, "600000")


def test_whatever_is_imported_late_is_shielded_from_ctrl_c(tmp_path, monkeypatch):
    # Only the main thread hears Ctrl-C, so all the work must be there.
    monkeypatch.setenv("OPDEF_NUM_THREADS", "1")
    source = """
import contextlib

exposed = []
on_import(lambda name: signal.getsignal(signal.SIGINT) is signal.default_int_handler and exposed.append(name))
with contextlib.suppress(opdef.InvalidArgumentError):
    opdef.ops.inv(opdef.to_tensor(np.ones((2, 2))))
trace()
ops, x = opdef.ops, np.ones((64, 8, 64, 64), "float32")
with opdef.program_guard(opdef.Program()) as program:
    image = opdef.data("x", x.shape, x.dtype)
    results = [ops.erf(ops.tanh(image) * image + 1), ops.dot(image, image), ops.conv2d(image, x[:8, :, :3, :3])]
executor = opdef.Executor()
for _ in range(30):
    executor.run(program, {"x": x}, results)
program._repr_svg_()
for path in ("saved.json", "saved.pdmodel"):
    with opdef.program_guard(opdef.Program()) as program:
        result = opdef.data("x", [2], "float32") * opdef.parameter("w", np.ones(2, "float32"))
    opdef.save(program, path, [result])
    opdef.load(path)
opdef.optim, opdef.testing, opdef.Executor("dask")
print(*(name for name in exposed if name.partition(".")[0] not in sys.stdlib_module_names))
"""
    assert script(EIGVALSH + source, tmp_path) == []


def test_ctrl_c_gets_through_to_loading_that_is_stuck(monkeypatch):
    def load():
        with locks.loading():
            signal.raise_signal(signal.SIGINT)
            finished.append(patience)

    finished = []
    for patience in (1000, 0):
        monkeypatch.setattr(locks, "PATIENCE_SECONDS", patience)
        with pytest.raises(KeyboardInterrupt):
            load()
    assert finished == [1000]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@needs_fork
def test_a_child_runs_when_forked_while_another_thread_imports_and_compiles(tmp_path):
    source = """
stages = ["opdef.ops.linalg.svd", "opdef.backends.cpu.forms.moving", "llvmlite.binding.ffi"]
reached = threading.Semaphore(0)
parent, forks = os.getpid(), len(stages)
on_import(lambda name: name in stages and os.getpid() == parent and (reached.release(), time.sleep(0.1)))
threading.Thread(target=trace).start()
children = []
for _ in range(forks):
    reached.acquire()
    children.append(os.fork())
    if not children[-1]:
        signal.alarm(60)
        os._exit(trace() != 600_000)
print(*(os.waitpid(child, 0)[1] for child in children))
"""
    assert script(EIGVALSH + source, tmp_path) == ["0"] * 3


@needs_fork
def test_a_child_trains_with_all_its_threads_when_forked_during_another_threads_step(tmp_path):
    source = """
import threadpoolctl

class Waits(opdef.OpMaker, type="waits", differentiable=False):
    X = opdef.Input("N")
    Out = opdef.Output("N")

@opdef.kernel(Waits)
def wait(ctx, X):
    if os.getpid() == parent:
        inside.set(), forked.wait()
    return X + 1

def train():
    with opdef.flags(num_threads=1):
        executor.run(program, {"x": [0.0]}, step)
    return int(executor.scope["p"])

def blas_threads():
    return [library["num_threads"] for library in threadpoolctl.threadpool_info()]

with opdef.program_guard(opdef.Program()) as program:
    loss = opdef.ops.sum(Waits.call(opdef.data("x", [1], "float64")) * opdef.parameter("p", 0.0))
    step = opdef.optim.SGD(1.0).minimize(loss)
executor, parent, inside, forked = opdef.Executor(), os.getpid(), threading.Event(), threading.Event()
before = blas_threads()
threading.Thread(target=train, daemon=True).start()
inside.wait()
in_a_child(train)
in_a_child(lambda: blas_threads() == before)
forked.set()
"""
    assert script(EIGVALSH + source, tmp_path) == ["-1", "True"]


@needs_fork
def test_a_child_reads_a_cached_property_that_another_thread_was_computing(tmp_path):
    source = """
from opdef.core.devices import Device

name, cached = next((name, member) for name, member in vars(Device).items() if hasattr(member, "attrname"))
parent, inside, forked = os.getpid(), threading.Event(), threading.Event()
cached.func = lambda _: (inside.set(), forked.wait()) if os.getpid() == parent else "computed"
read = lambda: getattr(Device("other", np, np.asarray, np.asarray), name)
threading.Thread(target=read, daemon=True).start()
inside.wait()
in_a_child(read)
forked.set()
"""
    assert script(EIGVALSH + source, tmp_path) == ["computed"]


def test_every_lock_comes_from_new_lock():
    package = Path(opdef.__file__).parent
    pattern = re.compile(rb"\b(R?Lock|Condition|Semaphore)\(\)")
    assert [path.name for path in package.rglob("*.py") if pattern.search(path.read_bytes())] == ["locks.py"]
