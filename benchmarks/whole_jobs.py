"""Whole jobs made of small matrices, each written once as NumPy code that both opdef and JAX run.

A job's `compute` gets `np`, which is NumPy or `jax.numpy`, and `m`, which has `scan`, `vmap` and the other transforms.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

Arrays = Sequence[numpy.ndarray]


class Job(NamedTuple):
    inputs: Callable[[numpy.random.Generator], Arrays]
    compute: Callable[..., Any]
    """Takes `np`, `m` and the inputs, and returns a sequence of results."""
    comparable: Callable[[Arrays], Arrays] = list
    run_once: bool = False


def kalman(series: int, steps: int, dtype: str = "float64") -> Job:
    """The log-likelihood of noisy positions of points that drift in a plane, and its gradient in three parameters."""
    eye, observe = numpy.eye(4, dtype=dtype), numpy.eye(2, 4, dtype=dtype)
    drift, speeds = numpy.eye(4, k=2, dtype=dtype) / 10, numpy.diag([0, 0, 1, 1]).astype(dtype)

    def inputs(rng: numpy.random.Generator) -> Arrays:
        positions = rng.standard_normal((series, steps, 2)).cumsum(1) / 20 + rng.standard_normal((series, steps, 2))
        return [numpy.array([-2, 0.1, -3], dtype), positions.astype(dtype), rng.random((series, steps)) > 0.1]

    def compute(np: Any, m: Any, *arrays: Any) -> Any:
        def log_likelihood(parameters: Any, positions: Any, is_seen: Any) -> Any:
            process, noise, friction = np.exp(parameters)
            move = eye + drift - friction * speeds

            def step(state: Any, data: Any) -> Any:
                (mean, covariance, total), (position, seen) = state, data
                mean, covariance = move @ mean, move @ covariance @ move.T + process * eye
                error, spread = position - observe @ mean, observe @ covariance @ observe.T + noise * eye[:2, :2]
                gain = np.linalg.solve(spread, observe @ covariance).T
                surprise = error @ np.linalg.solve(spread, error) + np.linalg.slogdet(spread)[1]
                return (
                    np.where(seen, mean + gain @ error, mean),
                    np.where(seen, covariance - gain @ spread @ gain.T, covariance),
                    np.where(seen, total - surprise / 2, total),
                ), None

            return m.scan(step, (numpy.zeros(4, dtype), eye, numpy.zeros((), dtype)), (positions, is_seen))[0][2]

        return m.value_and_grad(lambda *args: np.sum(m.vmap(log_likelihood, (None, 0, 0))(*args)))(*arrays)

    return Job(inputs, compute)


def ode(steps: int, dtype: str = "float64") -> Job:
    """The squared error of a predator-prey model under Runge-Kutta steps, and its gradient in the four rates."""
    dt = 10 / steps

    def compute(np: Any, m: Any, rates: Any, observed: Any) -> Any:
        def error(rates: Any) -> Any:
            def slope(y: Any) -> Any:
                prey, predators = y
                return np.stack([prey * (rates[0] - rates[1] * predators), predators * (rates[3] * prey - rates[2])])

            def step(y: Any, target: Any) -> Any:
                k1 = slope(y)
                k2 = slope(y + dt / 2 * k1)
                k3 = slope(y + dt / 2 * k2)
                k4 = slope(y + dt * k3)
                y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
                return y, np.sum((y - target) ** 2)

            return np.sum(m.scan(step, numpy.ones(2, dtype), observed)[1])

        return m.value_and_grad(error)(rates)

    return Job(lambda rng: [numpy.array([1.5, 1, 3, 1], dtype), 4 * rng.random((steps, 2), dtype)], compute)


def fem(elements: int, dtype: str = "float64") -> Job:
    """The Hessian of each element's elastic energy, with its negative eigenvalues set to zero."""

    def compute(np: Any, m: Any, deformations: Any) -> Any:
        def energy(F: Any) -> Any:
            return np.sum((np.linalg.svd(F, compute_uv=False) - 1) ** 2) + (np.linalg.det(F) - 1) ** 2

        def stiffness(F: Any) -> Any:
            w, v = np.linalg.eigh(m.hessian(energy)(F).reshape(9, 9))
            return (v * np.maximum(w, 0)) @ v.T

        return [m.vmap(stiffness)(deformations)]

    return Job(lambda rng: [numpy.eye(3, dtype=dtype) + rng.standard_normal((elements, 3, 3), dtype) / 5], compute)


def scf(sites: int, steps: int, dtype: str = "float64") -> Job:
    """Hartree-Fock on a ring with one electron a site: the energy, the forces and the polarisability."""
    eye = numpy.eye(sites, dtype=dtype)
    bonded = numpy.roll(eye, 1, 0) + numpy.roll(eye, -1, 0)

    def inputs(rng: numpy.random.Generator) -> Arrays:
        # A perfect ring has tied orbitals, where JAX gives NaN.
        angles = 2 * numpy.pi * numpy.arange(sites) / sites
        ring = 0.7 / numpy.sin(numpy.pi / sites) * numpy.stack([numpy.cos(angles), numpy.sin(angles)], 1)
        return [(ring + rng.standard_normal((sites, 2)) / 30).astype(dtype), numpy.zeros(2, dtype)]

    def compute(np: Any, m: Any, positions: Any, field: Any) -> Any:
        def energy(positions: Any, field: Any) -> Any:
            squares = np.sum((positions[:, None] - positions[None]) ** 2, axis=-1)
            repulsion = 14.4 / np.sqrt(squares + 1.67)
            hopping = -2.4 * bonded * np.exp(2 * (1.4 - np.sqrt(squares + eye)))
            core = hopping + np.diag(positions @ field - np.sum(repulsion * (1 - eye), axis=1))

            def fock(density: Any) -> Any:
                return core + np.diag(repulsion @ np.diag(density)) - density * repulsion / 2

            def step(density: Any, _: None) -> Any:
                occupied = np.linalg.eigh(fock(density))[1][:, : sites // 2]
                return density / 2 + occupied @ occupied.T, None

            density = m.scan(step, eye, None, length=steps)[0]
            return np.sum(density * (core + fock(density))) / 2 + np.sum(repulsion * (1 - eye)) / 2

        value, slopes = m.value_and_grad(energy)(positions, field)
        return value, -slopes, -m.hessian(energy, 1)(positions, field)

    return Job(inputs, compute)


def grape(slices: int, qubits: int, dtype: str = "float64") -> Job:
    """The infidelity of a gate made by pulses on a chain of qubits, and its gradient in every control."""
    size, complex_dtype = 2**qubits, numpy.result_type(dtype, 1j)

    def on_qubit(matrix: Any, at: int) -> numpy.ndarray:
        return numpy.kron(numpy.kron(numpy.eye(2**at), matrix), numpy.eye(2 ** (qubits - 1 - at))).astype(complex_dtype)

    x, y, z = [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]
    drives = numpy.stack([on_qubit(pauli, at) for at in range(qubits) for pauli in (x, y)])
    coupling = sum(on_qubit(z, at) @ on_qubit(z, at + 1) for at in range(qubits - 1))
    target = numpy.fft.fft(numpy.eye(size), norm="ortho").astype(complex_dtype)

    def compute(np: Any, m: Any, controls: Any) -> Any:
        def infidelity(controls: Any) -> Any:
            steps = m.expm(-0.05j * (coupling + np.einsum("tk,kij->tij", controls, drives)))
            gate = m.scan(lambda gate, step: (step @ gate, None), numpy.eye(size, dtype=complex_dtype), steps)[0]
            return 1 - np.abs(np.trace(target.conj().T @ gate) / size) ** 2

        return m.value_and_grad(infidelity)(controls)

    return Job(lambda rng: [rng.standard_normal((slices, 2 * qubits), dtype)], compute)


def dti(side: int, dtype: str = "float64") -> Job:
    """The roughness of a field of diffusion tensors in the log-Euclidean metric, and its gradient."""

    def inputs(rng: numpy.random.Generator) -> Arrays:
        factors = rng.standard_normal((side, side, side, 3, 3), dtype)
        return [factors @ factors.mT + numpy.eye(3, dtype=dtype) / 10]

    def compute(np: Any, m: Any, tensors: Any) -> Any:
        def roughness(tensors: Any) -> Any:
            w, v = np.linalg.eigh(tensors)
            logs = (v * np.log(w)[..., None, :]) @ v.mT
            return sum(np.sum(np.diff(logs, axis=axis) ** 2) for axis in range(3))

        return m.value_and_grad(roughness)(tensors)

    return Job(inputs, compute)


JOBS = {
    "kalman": kalman(64, 5000),
    "ode": ode(10_000),
    "fem": fem(48_000),
    "scf": scf(6, 40),
    "grape": grape(500, 3),
    "dti": dti(96),
}
# The same kinds of work at other sizes and in the other float type.
NEIGHBOURING_JOBS = {
    "kalman-f32": kalman(50, 2000, "float32"),
    "ode-f32": ode(7000, "float32"),
    "fem-f32": fem(30_000, "float32"),
    "scf10": scf(10, 30),
    "grape4": grape(800, 2),
    "dti-f32": dti(70, "float32"),
}
