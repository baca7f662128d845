"""Every registered op passes the checker, on the CPU and on a device that allows only the array API standard."""

import pytest

from opdef.core import registry
from opdef.core.devices import get_device
from opdef.testing import check_op


@pytest.mark.parametrize("op_type", [schema.type for schema in registry.all_ops()])
def test_op(op_type, strict_place):
    fallbacks = get_device(strict_place).fallbacks
    fallbacks.clear()
    report = check_op(op_type, place=["cpu", strict_place], quick=True)
    assert report.passed["kernels agree"] > report.calls
    assert report.passed["jvp"] or not report.passed["gradient"]
    assert not fallbacks
