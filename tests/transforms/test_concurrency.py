"""Threads, forks, worker processes and Ctrl-C, while a function with loops is traced, compiled and run."""

import functools
import multiprocessing
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opdef
from tests.helpers import script


def powers(x, steps):
    """The sum of x ** steps by a loop, its gradient, and the sum of the entries above 1."""

    def total(x):
        return opdef.while_loop(lambda c: c[1] < steps, lambda c: (c[0] * x, c[1] + 1), (np.ones_like(x), 0))[0].sum()

    return *opdef.value_and_grad(total)(x), x[x > 1].sum()


def check_powers(function, seed):
    x, steps = np.random.default_rng(seed).uniform(0.5, 1.5, 2 + seed % 2), 1 + seed % 3
    expected = np.sum(x**steps), steps * x ** (steps - 1), x[x > 1].sum()
    for found, wanted in zip(function(x, np.array(steps)), expected, strict=True):
        np.testing.assert_allclose(found, wanted)


def test_threads_make_the_first_calls_of_one_function_together(code, request):
    function, together = opdef.function(powers, {"x": ["N"]}), threading.Barrier(3)
    request.addfinalizer(functools.partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-4)

    def calls(first):
        together.wait()
        for seed in range(first, first + 4):
            check_powers(function, seed)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(calls, range(3)))


def test_a_trace_that_ctrl_c_cut_short_leaves_nothing_behind():
    interruptions = [KeyboardInterrupt()] * 20

    def step(total, x):
        if interruptions:
            raise interruptions.pop()
        return total + x, None

    function = opdef.function(lambda xs: opdef.scan(step, 0.0, xs)[0])
    while interruptions:
        with pytest.raises(KeyboardInterrupt):
            function(np.arange(4.0))
    assert function(np.arange(4.0)).tolist() == 6


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_stops_a_very_long_scan(code, request):
    function = opdef.function(lambda x, steps: opdef.scan(lambda c, _: (c / 2 + 1, None), x, length=steps)[0])
    assert function(0.0, 2) == 1.5
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    request.addfinalizer(lambda: (signal.setitimer(signal.ITIMER_VIRTUAL, 0), signal.signal(signal.SIGVTALRM, before)))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
    with pytest.raises(KeyboardInterrupt):
        function(0.0, 2**62)
    assert function(0.0, 2) == 1.5


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")
def test_forked_children_call_a_function_that_another_thread_is_tracing_or_running(tmp_path):
    source = """
import multiprocessing, os, threading
import numpy as np
import opdef
from opdef.core import jit

jit.PATIENCE = jit.CALL_SECONDS = 0
parent, inside, forked = os.getpid(), threading.Semaphore(0), threading.Semaphore(0)

def wait_for_a_fork():
    if os.getpid() == parent:
        inside.release(), forked.acquire()

class Waits(opdef.OpMaker, type="waits", pure=False):
    X = opdef.Input("")
    Out = opdef.Output("")

opdef.kernel(Waits)(lambda ctx, X: wait_for_a_fork() or X + 1)

@opdef.function
def plus_two(x):
    return opdef.scan(lambda c, _: (wait_for_a_fork() or Waits.call(c), None), x, length=2)[0]

thread = threading.Thread(target=lambda: print(plus_two(np.array(5.0))), daemon=True)
thread.start()
# Once in the trace, and once in each step.
for _ in range(3):
    inside.acquire()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(plus_two, [np.array(1.0)]).get(100), flush=True)
    forked.release()
thread.join()
"""
    assert script(source, tmp_path) == ["3.0", "3.0", "3.0", "7.0"]


def test_a_function_is_pickled_with_its_shapes_or_its_program():
    function = opdef.function(np.cumsum, {"a": ["N"]})
    program = pickle.loads(pickle.dumps(function)).program(np.ones(2))
    assert pickle.loads(pickle.dumps(opdef.function(program)))(a=np.ones(3)).tolist() == [1, 2, 3]
