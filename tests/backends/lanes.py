"""Runs a small program as generated code, which would otherwise wait for a larger one."""

import contextlib
import math
import re
import warnings
from unittest import mock

import numpy as np

import opdef
from opdef import ops
from opdef.backends.cpu.regions import spaces
from opdef.core import jit
from tests.helpers import build

DTYPES = ["float32", "float64", "complex64", "complex128"]
COUNT = 37
"""Two whole sets of lanes, and part of a third."""


def in_turn(first, second, third):
    """Each pair of the first two, with the third's items in turn. A case costs a compilation, so not all triples."""
    return [(a, b, third[(i + j) % len(third)]) for i, a in enumerate(first) for j, b in enumerate(second)]


@contextlib.contextmanager
def at_once(in_lanes=True):
    """Code is generated however small the work. With `in_lanes` a small batch goes into the lanes, else none does."""
    with (
        mock.patch.multiple(jit, PATIENCE=0, CALL_SECONDS=0),
        mock.patch.object(spaces, "MOST_ALONE", 8 if in_lanes else 2**16),
        mock.patch.object(spaces, "_FEWEST_ENTRIES_OF_LOOP", 2 if in_lanes else math.inf),
    ):
        yield


def generated_ops(plan):
    """The type of each op that `explain` lists as generated code."""
    regions = re.findall(r"(?m)^( *)\S.*# compiled on cpu.*\n((?:\1 .*\n?)*)", plan)
    return {op for _, lines in regions for op in re.findall(r"(?m)= (\w+)\([^#\n]*$", lines)}


def tuned(op, function, *arrays, threads=2, in_lanes=True):
    """What `function` gives, in a plan that is known to hold generated code for that op, or a kernel of that name."""
    program, feed, outputs = build(function, *arrays)
    executor = opdef.Executor()
    # Whether a batch is large enough depends on the threads that it would be shared among.
    with at_once(in_lanes), opdef.flags(num_threads=threads):
        plan = executor.explain(program, feed, outputs)
        assert op in generated_ops(plan) or re.search(f"# {op} .*tuned", plan), plan
        results = executor.run(program, feed, outputs)
    return results[0] if isinstance(outputs, opdef.Operand) else results


def tolerance(dtype):
    return 200 * np.finfo(dtype).eps


def assert_close(found, expected, rtol=None, core_dims=None):
    """Relative to the largest finite number of each batch entry, and with NaN and infinity in the same places."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))
    np.testing.assert_array_equal(np.isfinite(found), finite)
    found, expected = np.where(finite, found, 0), np.where(finite, expected, 0)
    axes = tuple(range(1 if core_dims is None else expected.ndim - core_dims, expected.ndim))
    allowed = (rtol or tolerance(found.dtype)) * abs(expected).max(axes, keepdims=True, initial=0)
    assert (abs(found - expected) <= allowed + np.finfo(found.dtype).smallest_subnormal).all()


def outcome(compute):
    """The results or the error's text, and the warnings' texts, without the line that built the node."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            results = compute()
        except opdef.OpdefError as error:
            results = f"{type(error).__name__}: {error.message}"
    return results, [(warning.category, str(warning.message).splitlines()[0]) for warning in caught]


def assert_as_reference(op, function, *arrays, rtol=None, in_lanes=True):
    """The same results, errors and warnings as with `optimize=False`. Returns that outcome."""
    program, feed, outputs = build(function, *arrays)
    expected, expected_warnings = outcome(lambda: opdef.Executor(optimize=False).run(program, feed, outputs))
    found, found_warnings = outcome(lambda: tuned(op, function, *arrays, in_lanes=in_lanes))
    assert found_warnings == expected_warnings
    if isinstance(expected, str) or isinstance(found, str):
        assert found == expected
    else:
        for ours, theirs in zip([found] if isinstance(outputs, opdef.Operand) else found, expected, strict=True):
            assert_close(ours, theirs, rtol)
    return expected, expected_warnings


def with_hard_cases(matrices, finite_only=False):
    """A copy in which some matrices are zero, diagonal, of low rank, very large, very small or not finite."""
    hard, limits = matrices.copy(), np.finfo(matrices.dtype)
    identity = np.eye(*hard.shape[-2:])
    hard[1], hard[2], hard[3], hard[4] = 0, identity, 1, identity * (np.arange(hard.shape[-1]) % 2 + 1)[::-1]
    hard[5:9] *= extreme_scales(hard.dtype)
    if not finite_only:
        hard[17, -1, 0], hard[18, 0, 0], hard[-1, -1, -1], hard[19, 0, -1] = np.nan, np.inf, -np.inf, np.nan
        hard[20] = hard[20] / abs(hard[20]).max() * (0.9 * limits.max)
    return hard


def whatever_the_basis(values, left, right=None):
    """The values, the matrix made again and how orthonormal the vectors are. Those of `with_hard_cases` that have no
    ties give their vectors too."""
    weights = values / ops.maximum(ops.max(abs(values), -1, keepdims=True), np.finfo(values.dtype).tiny)
    rebuilt = left * ops.where(ops.isfinite(weights), weights, 0)[:, None] @ (left.mH if right is None else right)
    return [values, rebuilt, left.mH @ left, left[10:], *([] if right is None else [right[10:]])]


def extreme_scales(dtype):
    scales = [1e-25, 1e20, 1e-35, 1e35] if np.finfo(dtype).bits == 32 else [1e-200, 1e200, 1e-300, 1e300]
    return np.array(scales, dtype)[:, None, None]
