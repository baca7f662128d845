"""What the eager tape holds, and when it lets go."""

import gc
import subprocess
import sys
import textwrap
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opdef
from opdef import gradients, ops, to_tensor


class TestFreeing:
    @pytest.fixture(autouse=True)
    def without_cycle_collector(self):
        gc.disable()
        yield
        gc.enable()

    @staticmethod
    def memory_of(tensor):
        return weakref.ref(tensor._storage.array)

    def test_a_tape_lives_exactly_as_long_as_its_tensors(self):
        x = to_tensor([[2.0, 1.0], [1.0, 3.0]], requires_grad=True)
        hidden = x * 2
        row = hidden[0]
        hidden[0, 0] = ops.mean(x)
        values, vectors = ops.eigh(hidden)
        (first,) = gradients(ops.sum(values**2) + ops.sum(row), x)
        (second,) = gradients(first * first, x)
        memories = [self.memory_of(tensor) for tensor in (x, hidden, values, vectors, first, second)]
        del x, hidden, row, values, vectors, first
        assert all(memory() is not None for memory in memories)
        del second
        assert all(memory() is None for memory in memories)

    def test_nothing_is_kept_without_requires_grad(self):
        x = to_tensor([1.0, 2.0])
        memory, y = self.memory_of(x), ops.exp(x)
        del x
        assert memory() is None
        assert_allclose(y, np.exp([1, 2]))

    def test_the_gradient_of_a_loop_over_rows_holds_few_whole_matrices(self):
        matrix = np.linspace(0, 1, 40 * 2000).reshape(40, 2000)
        x, rows = to_tensor(matrix, requires_grad=True), to_tensor(np.zeros_like(matrix))
        for index in range(len(x)):
            rows[index] = x[index] * x[index]
        loss = ops.sum(rows * rows)
        tracemalloc.start()
        (first,) = gradients(loss, x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 20 * matrix.nbytes  # Keeping every step would take over 120 of them.
        assert_allclose(first, 4 * matrix**3)
        assert_allclose(gradients(first, x)[0], 12 * matrix**2)

    def test_a_released_value_is_computed_again_if_a_rule_reads_it(self):
        class Double(opdef.OpMaker, type="test_double", linear_in=["X"]):
            X = opdef.Input("...")
            Out = opdef.Output("...")

        opdef.kernel(Double)(lambda ctx, X: 2 * X)

        class DoubleGradOpMaker(opdef.GradOpMaker, op=Double):
            def apply(self, op):
                return {"X": Double.call(op.grad("Out")) + (op.Out - 2 * op.X)}

        x = to_tensor(3.0, requires_grad=True)
        (first,) = gradients(Double.call(Double.call(x)) ** 2, x)
        assert (first.item(), gradients(first, x)[0].item()) == (96, 32)

    def test_deep_tapes_and_chains_of_views_need_no_deep_stack(self):
        # On a stack of 256 KiB, freeing 3,000 links recursively would end the process.
        script = """
            import gc, threading, weakref, opdef

            def work():
                threading.main_thread().join()  # The first op of a process may come this late.
                x = opdef.to_tensor([1.0, 2.0], requires_grad=True)
                base = view = x.copy()
                for _ in range(3000):
                    view = view.T
                base[0] = 3 * x[1]
                print(opdef.gradients(view, x)[0].numpy().tolist())
                memory = weakref.ref(x._storage.array)
                del x, base, view
                print(memory())

            gc.disable()
            threading.stack_size(256 * 1024)
            threading.Thread(target=work).start()
        """
        command = [sys.executable, "-c", textwrap.dedent(script)]
        result = subprocess.run(command, capture_output=True, text=True, cwd=Path(opdef.__file__).parent.parent)
        assert (result.returncode, result.stderr, result.stdout) == (0, "", "[0.0, 4.0]\nNone\n")
