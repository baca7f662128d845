"""SciPy, scikit-learn and einops trace into a program. SciPy reads its switch on import, so they get a process."""

import os
import subprocess
import sys

SCRIPT = """
import einops.array_api as einops
import numpy as np
import scipy.special, scipy.stats, sklearn
from scipy.spatial.transform import Rotation
from sklearn.metrics.pairwise import rbf_kernel
import opdef

sklearn.set_config(array_api_dispatch=True, assume_finite=True)
rng = np.random.default_rng(0)
x, direction = rng.standard_normal((2, 4, 3))
FUNCTIONS = {
    "zscore": scipy.stats.zscore,
    "logsumexp": lambda x: scipy.special.logsumexp(x, axis=1),
    "softmax": lambda x: scipy.special.softmax(x, axis=0),
    "rotvec": lambda x: Rotation.from_rotvec(x).as_matrix(),
    "apply": lambda x: (Rotation.from_rotvec(x) * Rotation.from_euler("xyz", x).inv()).apply(x),
    "rbf_kernel": lambda x: rbf_kernel(x, gamma=0.3),
    "rbf_kernel_of_two": lambda x: rbf_kernel(x, 2 * x[:2]),
    "rearrange": lambda x: einops.rearrange(x, "(a b) c -> b (c a)", a=2),
    "reduce": lambda x: einops.reduce(einops.repeat(x, "a b -> a b 2"), "a b c -> b", "max"),
}
for name, f in FUNCTIONS.items():
    weights = rng.standard_normal(f(x).shape)
    np.testing.assert_allclose(opdef.function(f)(x), f(x), 1e-12, 1e-12, err_msg=name)
    _, gradient = opdef.function(opdef.value_and_grad(lambda x: np.sum(f(x) * weights)))(x)
    slope = np.sum((f(x + 1e-6 * direction) - f(x - 1e-6 * direction)) * weights) / 2e-6
    np.testing.assert_allclose(np.vdot(gradient, direction), slope, 1e-6, err_msg=name)
    print(name)
"""


def test_their_array_api_code_gets_gradients():
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", SCRIPT], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(done.stdout.split()) == 9
