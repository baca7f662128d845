"""Every registered op passes the checker, on the CPU and on a device that allows only the array API standard."""

import array_api_strict
import numpy as np
import pytest

import opdef
from opdef.core import registry
from opdef.testing import check_op

OP_TYPES = [schema.type for schema in registry.all_ops()]


@pytest.fixture(scope="module")
def strict_place():
    device, host = array_api_strict.Device("device1"), array_api_strict.Device("CPU_DEVICE")
    opdef.register_device(
        "strict_sweep",
        xp=array_api_strict,
        to_device=lambda array: array_api_strict.asarray(array, device=device),
        to_host=lambda array: np.asarray(array.to_device(host)),
    )
    return "strict_sweep"


@pytest.mark.parametrize("op_type", OP_TYPES)
def test_on_the_cpu(op_type):
    assert check_op(op_type, quick=True).passed["kernels agree"]


@pytest.mark.parametrize("op_type", OP_TYPES)
def test_on_a_strict_device(op_type, strict_place):
    assert check_op(op_type, place=strict_place, quick=True).passed["kernels agree"]
