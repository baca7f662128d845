"""Making eager tensors, and how they meet Python, NumPy and DLPack."""

import copy
import pickle

import array_api_strict as strict
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opdef
from opdef import gradients, ops, to_tensor


class TestToTensor:
    @pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float32", "complex128"])
    def test_it_copies_and_keeps_the_dtype(self, dtype):
        array = np.ones((2, 3), dtype)
        tensor = to_tensor(array)
        array[0] = 0
        assert_array_equal(tensor.numpy(), np.ones((2, 3), dtype), strict=True)

    def test_any_layout_and_byte_order(self):
        array = np.arange(24, dtype=">f8").reshape(2, 3, 4).transpose(1, 0, 2)[::-1]
        assert_array_equal(to_tensor(array).numpy(), array)

    def test_a_tensor_is_copied_without_its_history(self):
        x = to_tensor(2.0, requires_grad=True)
        fresh = to_tensor(x * x, requires_grad=True)
        assert [g.item() for g in gradients(fresh * x, [x, fresh])] == [4, 2]

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (([1, 2], True), "only floating and complex tensors can require grad, not int64"),
            (([1.0], "float32"), "requires_grad is True or False"),
            (("one",), "cannot be read as an array of numbers"),
            ((strict.ones(2, device=strict.Device("device1")),), "cannot be read as an array of numbers"),
            ((None,), "cannot be read as an array of numbers"),
            (([[1], [1, 2]],), "cannot be read as an array of numbers"),
        ],
    )
    def test_bad_values_are_refused(self, arguments, message):
        with pytest.raises(opdef.InvalidArgumentError, match=message):
            to_tensor(*arguments)

    @pytest.mark.parametrize("use", [to_tensor, ops.sum, opdef.constant, lambda items: to_tensor([1.0]) * items])
    def test_a_list_never_drops_gradients(self, use):
        x = to_tensor(2.0, requires_grad=True)
        with pytest.raises(opdef.InvalidArgumentError, match=r"gradients would be lost; use ops\.stack"):
            use([[1.0, 2.0], (3.0, x)])


class TestPythonProtocols:
    def test_numbers(self):
        x = to_tensor([2.5], requires_grad=True)
        assert (float(x), int(x), complex(x), bool(x > 3), f"{x:.2f}") == (2.5, 2, 2.5, False, "2.50")
        with pytest.raises(opdef.InvalidArgumentError, match="not a single number"):
            bool(to_tensor([1, 2]))

    def test_len_and_iteration(self):
        x = to_tensor([[1, 2], [3, 4], [5, 6]])
        assert (len(x), [row.numpy().tolist() for row in x]) == (3, [[1, 2], [3, 4], [5, 6]])

    def test_repr(self):
        assert repr(to_tensor([1.0, 2.0], True)) == "Tensor([1., 2.], float64[2], requires_grad=True)"

    @pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
    def test_a_leaf_can_be_duplicated_but_a_tape_is_never_dropped(self, duplicate):
        x = to_tensor(3.0, requires_grad=True)
        twin = duplicate(x)
        assert [g.item() for g in gradients(twin * twin, [twin, x])] == [6, 0]
        with pytest.raises(opdef.PreconditionNotMetError, match="cannot be pickled"):
            duplicate(x * 2)

    @pytest.mark.parametrize("index", [1.0, "0", (0, 1j), slice(0.5)])
    def test_what_is_no_index(self, index):
        x = to_tensor(np.eye(2))
        with pytest.raises(opdef.InvalidArgumentError, match="an index is made of integers, slices, None"):
            x[index]
        with pytest.raises(opdef.InvalidArgumentError, match="an index is made of integers, slices, None"):
            x[index] = 0


class TestMemoryHandedOut:
    @pytest.mark.parametrize("export", [np.asarray, lambda tensor: tensor.numpy()])
    def test_numpy_shares_memory_but_cannot_write(self, export):
        x = to_tensor([1.0, 2.0])
        array = export(x)
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.setflags(write=True)
        x[0] = 7
        assert array.tolist() == [7, 2]

    def test_np_array_is_a_copy(self):
        x = to_tensor([1.0, 2.0], requires_grad=True)
        for array in (np.array(x), np.asarray(x, "float32")):
            array[0] = 0
        assert x.numpy().tolist() == [1, 2]

    def test_an_array_operand_may_change_afterwards(self):
        x, weights, seed = to_tensor([1.0, 2.0], True), np.array([3.0, 4.0]), np.ones(2)
        y = x * x * weights
        (first,) = gradients(y, x, seed)
        weights[:] = seed[:] = 0
        assert gradients([y, first], x)[0].numpy().tolist() == [12, 24]

    def test_dlpack_shares_memory_that_no_gradient_depends_on(self):
        x = to_tensor([[1 + 2j, 3 + 4j]])
        array = np.from_dlpack(x.imag.T)
        x[0, 0] = 9j
        assert array.tolist() == [[9], [4]]

    def test_dlpack_copies_what_is_on_a_tape(self):
        x, weights = to_tensor([1.0, 2.0], True), to_tensor([3.0, 4.0])
        y = x * weights
        for tensor in (x, weights, weights[1:], y):
            assert_array_equal(np.from_dlpack(tensor), tensor.numpy())
            assert not np.shares_memory(np.from_dlpack(tensor), tensor.numpy())
            with pytest.raises(BufferError, match="can only be copied"):
                np.from_dlpack(tensor, copy=False)

    def test_memory_exported_earlier_cannot_spoil_a_gradient(self):
        x, weights = to_tensor([1.0, 2.0], True), to_tensor([3.0, 4.0])
        outside = np.from_dlpack(weights)
        y = x * weights[::-1]
        (first,) = gradients(x * x, x, weights)
        outside[:] = 0
        assert weights.numpy().tolist() == [0, 0]
        assert gradients([y, first], x)[0].numpy().tolist() == [4 + 6, 3 + 8]
        with pytest.raises(opdef.PreconditionNotMetError, match="shares its memory through DLPack"):
            weights[0] = x[0]

    def test_to_tensor_reads_dlpack(self):
        class Foreign:
            __dlpack__ = np.arange(3.0).__dlpack__
            __dlpack_device__ = np.arange(3.0).__dlpack_device__

        assert to_tensor(Foreign()).numpy().tolist() == [0, 1, 2]
