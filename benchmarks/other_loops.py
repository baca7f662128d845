"""Loops of other kinds than the whole jobs, to show what a program gets that nothing was tuned for."""

from typing import Any

import numpy
from whole_jobs import Job


def orbits(bodies: int, steps: int) -> Job:
    """Leapfrog steps of gravitating bodies, and the gradient of where they end in their first velocities."""

    def compute(np: Any, m: Any, positions: Any, velocities: Any) -> Any:
        def step(state: Any, _: None) -> Any:
            x, v = state
            apart = x[None] - x[:, None]
            squares = np.sum(apart**2, -1, keepdims=True) + 0.5
            v = v + 1e-3 * np.sum(apart / (squares * np.sqrt(squares)), 1)
            return (x + 1e-3 * v, v), None

        return m.value_and_grad(lambda v: np.sum(m.scan(step, (positions, v), None, length=steps)[0][0] ** 2))(
            velocities
        )

    return Job(lambda rng: list(rng.standard_normal((2, bodies, 3))), compute)


def recurrent(batch: int, hidden: int, steps: int) -> Job:
    """A recurrent network in float32, and the gradient in its weights."""

    def inputs(rng: numpy.random.Generator) -> Any:
        shapes = [(hidden, hidden), (steps, batch, hidden)]
        return [rng.standard_normal(shape, "float32") / hidden**0.5 for shape in shapes]

    def compute(np: Any, m: Any, weights: Any, xs: Any) -> Any:
        def loss(w: Any) -> Any:
            return np.sum(m.scan(lambda h, x: (np.tanh(h @ w + x), np.sum(h * h)), xs[0], xs)[1])

        return m.value_and_grad(loss)(weights)

    return Job(inputs, compute)


def heat(cells: int, steps: int) -> Job:
    """Diffusion around a ring, and the gradient in each cell's conductivity."""

    def compute(np: Any, m: Any, conductivity: Any, start: Any) -> Any:
        def loss(k: Any) -> Any:
            def step(u: Any, _: None) -> Any:
                flow = k * (np.roll(u, -1) - u)
                return u + 0.2 * (flow - np.roll(flow, 1)), None

            return np.sum(m.scan(step, start, None, length=steps)[0] ** 2)

        return m.value_and_grad(loss)(conductivity)

    return Job(lambda rng: list(rng.random((2, cells))), compute)


def markov(states: int, steps: int) -> Job:
    """The likelihood of a hidden Markov model's symbols, and its gradient."""

    def inputs(rng: numpy.random.Generator) -> Any:
        return [rng.random((states, states)), rng.random((20, states)), rng.integers(20, size=steps)]

    def compute(np: Any, m: Any, moves: Any, emissions: Any, symbols: Any) -> Any:
        def likelihood(moves: Any, emissions: Any) -> Any:
            def step(belief: Any, symbol: Any) -> Any:
                joint = belief @ moves * emissions[symbol]
                return joint / np.sum(joint), np.log(np.sum(joint))

            return np.sum(m.scan(step, numpy.ones(states), symbols)[1])

        value, slopes = m.value_and_grad(likelihood, (0, 1))(moves, emissions)
        return value, *slopes

    return Job(inputs, compute)


def riccati(size: int, steps: int) -> Job:
    """The cost of a linear-quadratic regulator, and its gradient in the dynamics."""

    def compute(np: Any, m: Any, dynamics: Any, controls: Any) -> Any:
        def cost(a: Any) -> Any:
            def step(p: Any, _: None) -> Any:
                gain = np.linalg.solve(numpy.eye(2) + controls.T @ p @ controls, controls.T @ p @ a)
                p = numpy.eye(size) + a.T @ p @ (a - controls @ gain)
                return (p + p.T) / 2, None

            return np.trace(m.scan(step, numpy.eye(size), None, length=steps)[0])

        return m.value_and_grad(cost)(dynamics)

    return Job(lambda rng: [rng.standard_normal((size, size)) / size, rng.standard_normal((size, 2))], compute)


def kepler(count: int) -> Job:
    """Newton's method on Kepler's equation for many orbits, each for as long as it needs."""

    def compute(np: Any, m: Any, means: Any, eccentricities: Any) -> Any:
        def anomaly(mean: Any, e: Any) -> Any:
            def error(x: Any) -> Any:
                return x - e * np.sin(x) - mean

            return m.while_loop(lambda x: np.abs(error(x)) > 1e-12, lambda x: x - error(x) / (1 - e * np.cos(x)), mean)

        return [m.vmap(anomaly)(means, eccentricities)]

    return Job(lambda rng: [3 * rng.random(count), 0.8 * rng.random(count)], compute)


def descent(size: int) -> Job:
    """Gradient descent on a chained Rosenbrock function, until the slope is small."""

    def compute(np: Any, m: Any, start: Any) -> Any:
        slope = m.value_and_grad(lambda x: np.sum(10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))
        return [m.while_loop(lambda x: np.max(np.abs(slope(x)[1])) > 1e-9, lambda x: x - 1e-3 * slope(x)[1], start)]

    return Job(lambda rng: [rng.random(size)], compute)


OTHER_LOOPS = {
    "orbits": orbits(10, 5000),
    "rnn": recurrent(1, 32, 2000),
    "rnn-batch": recurrent(16, 32, 500),
    "heat": heat(200, 5000),
    "markov": markov(8, 20_000),
    "riccati": riccati(6, 1000),
    "kepler": kepler(10_000),
    "descent": descent(10),
}
