"""The body of a limit at a tie runs only for close values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opdef
from opdef.runtime import bodies
from tests.helpers import build

W = np.array([[1.0, 2], [2, 4]])


def gradient_of_square(a):
    w, v = np.linalg.eigh(a)
    return opdef.gradients((v * w[..., None, :] ** 2) @ v.mT * W, [a])


@pytest.fixture
def planned(monkeypatch):
    graphs, program_of = [], bodies.program_of
    monkeypatch.setattr(bodies, "program_of", lambda graph: graphs.append(graph) or program_of(graph))
    return graphs


def test_a_small_one_is_planned_when_it_first_runs(planned):
    (program, _, outputs), executor = build(gradient_of_square, np.eye(2)), opdef.Executor(optimize=False)
    for a, count in (np.diag([1.0, 3]), 0), (np.eye(2), 1), (2 * np.eye(2), 1):
        assert_allclose(executor.run(program, {"x0": a}, outputs)[0], a @ W + W @ a)
        assert len(planned) == count


def test_a_large_one_is_planned_for_its_peak(planned):
    opdef.Executor(optimize=False).run(*build(gradient_of_square, np.tile(np.diag([1.0, 3]), (20_000, 1, 1))))
    assert len(planned) == 1
