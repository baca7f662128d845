"""`polar_rotation`, against SciPy's solution of Wahba's problem."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import opdef
from opdef import ops
from tests.helpers import gradient
from tests.ops.linalg.derivatives import assert_derivatives

TURN = Rotation.from_rotvec([0.3, -1, 0.5]).as_matrix()


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("stretches", [(3, 2, 1), (3, 2, -0.5), (2, 2, 2), (2, 2, -1), (3, 2, 0)])
def test_inverted_flat_and_tied_elements(rng, side, stretches):
    def reference(x):
        u = Rotation.align_vectors(x.T, np.eye(3))[0].as_matrix()
        return u, u.T @ x if side == "right" else x @ u.T

    x = TURN @ TURN @ np.diag(stretches) @ TURN.T
    assert_derivatives(rng, lambda x: ops.polar_rotation(x, side), reference, x, symbolic=False)


def test_a_reflection_has_no_one_nearest_rotation():
    with pytest.warns(opdef.DegenerateSpectrumWarning, match="several nearest rotations"):
        assert np.isfinite(gradient(lambda x: ops.polar_rotation(x).u[0, 1], np.diag([1.0, -1]))).all()
