"""Gradients follow an in-place write, through every view."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opdef import gradients, ops, to_tensor
from tests.eager.tapes import gradient


class TestGradientsThroughWrites:
    def test_a_tensor_that_did_not_require_grad(self, x):
        buffer = to_tensor(np.ones((2, 3)))
        column, other_row = buffer[:, 1], buffer[1]
        assert not column.requires_grad
        buffer[0] = x**2
        assert column.requires_grad
        assert gradient(buffer * 2, x) == [4, 8, 12]
        assert gradient(column, x) == [0, 4, 0]
        assert gradient(other_row, x) == [0, 0, 0]

    def test_a_write_through_a_view_reaches_the_base_and_other_views(self, x):
        base = x.copy()
        head, tail = base[:2], base[1:]
        tail[0] = 10 * x[2]
        assert gradient(base, x) == [1, 0, 11]
        assert gradient(head, x) == [1, 0, 10]

    def test_source_and_destination_overlap(self, x):
        shifted = x.copy()
        shifted[1:] = shifted[:-1]
        assert shifted.numpy().tolist() == [1, 1, 2]
        assert gradient(shifted * [1, 10, 100], x) == [11, 100, 0]

    def test_an_overlap_with_unequal_steps(self):
        spread = to_tensor(np.arange(7.0))
        spread[::2] = spread[:4]
        assert spread.numpy().tolist() == [0, 1, 1, 3, 2, 5, 3]

    def test_augmented_assignment(self, x):
        y = x.copy()
        y[1:] += x[:2] ** 2
        assert gradient(y, x) == [3, 5, 1]

    def test_a_broadcast_view_follows_its_base(self, x):
        base = to_tensor(np.zeros(2))
        repeated = ops.broadcast_to(base, [3, 2])
        base[0] = x[1]
        assert gradient(repeated, x) == [0, 3, 0]

    def test_a_source_is_broadcast_and_cast(self, x):
        buffer = to_tensor(np.zeros((2, 3), "complex64"))
        buffer[:] = x[None, None]
        assert_array_equal(gradients(buffer.real, x)[0].numpy(), np.full(3, 2.0), strict=True)

    def test_one_part_of_complex_numbers(self, x):
        z = x * (1 + 1j)
        z.imag[:2] = x[2] ** 2
        assert gradient(z.real + 10 * z.imag, x) == [1, 1, 1 + 10 + 120]

    def test_a_constant_written_behind_stop_gradient_cuts_the_base(self, x):
        y = x * 2
        detached = ops.stop_gradient(y)
        detached[0] = 0
        assert (gradient(y, x), detached.requires_grad) == ([0, 2, 2], False)

    def test_an_infinite_gradient_does_not_leak_past_the_write(self, x):
        y = x.copy()
        y[0] = 0
        assert gradient(ops.sqrt(y), x)[0] == 0

    def test_an_input_means_what_it_holds_now(self, x):
        y = x.copy()
        y[0] = 5 * y[1]
        assert gradient(y * y, y) == [20, 4, 6]

    def test_a_gradient_can_be_written_to_and_differentiated(self, x):
        (first,) = gradients(x**3, x)
        first[0] = first[1]
        assert gradient(first, x) == [0, 24, 18]

    def test_third_order(self):
        t = to_tensor(2.0, requires_grad=True)
        buffer = to_tensor(np.ones((2, 2)))
        buffer.T[0] = t**2
        buffer[0, 0] = t
        found = [ops.sum(buffer * buffer)]
        for _ in range(3):
            found += gradients(found[-1], t)
        assert [value.item() for value in found] == [22, 36, 50, 48]

    @pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
    def test_half_precision(self, dtype):
        x = to_tensor(np.array([1, 2, 3], dtype), requires_grad=True)
        y = x.copy()
        y[::2] = x[1]
        assert gradient(y, x) == [0, 3, 0]
