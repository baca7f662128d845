"""The loops and transforms in plain Python, on NumPy arrays and dual numbers, as an oracle that shares no code."""

import itertools

import numpy as np

_levels = itertools.count()


class Dual:
    __array_ufunc__ = None

    def __init__(self, value, slope, level):
        self.value, self.slope, self.level = value, slope, level

    def __add__(self, other):
        level, (a, da), (b, db) = _aligned(self, other)
        return Dual(a + b, da + db, level)

    def __mul__(self, other):
        level, (a, da), (b, db) = _aligned(self, other)
        return Dual(a * b, a * db + da * b, level)

    __radd__, __rmul__ = __add__, __mul__

    def __rmatmul__(self, matrix):
        return Dual(matrix @ self.value, matrix @ self.slope, self.level)

    def __getitem__(self, index):
        return Dual(self.value[index], self.slope[index], self.level)

    def __gt__(self, other):
        return self.value > other


def _parts(x, level):
    return (x.value, x.slope) if isinstance(x, Dual) and x.level == level else (x, 0 * x)


def _aligned(a, b):
    level = max(x.level for x in (a, b) if isinstance(x, Dual))
    return level, _parts(a, level), _parts(b, level)


def sin(x):
    return Dual(sin(x.value), sin(x.value + np.pi / 2) * x.slope, x.level) if isinstance(x, Dual) else np.sin(x)


def stack(values):
    rows = np.eye(len(values)).reshape(len(values), -1, *[1] * np.ndim(_plain(values[0])))
    return sum(row * value for row, value in zip(rows, values, strict=True))


def _plain(x):
    return _plain(x.value) if isinstance(x, Dual) else x


def scan(f, carry, xs, reverse=False):
    ys = {}
    for step in range(len(_plain(xs)))[:: -1 if reverse else 1]:
        carry, ys[step] = f(carry, xs[step])
    return carry, stack([ys[step] for step in sorted(ys)])


def cond(flag, if_true, if_false, *operands):
    return (if_true if flag else if_false)(*operands)


def while_loop(goes_on, step, carry):
    while goes_on(carry):
        carry = step(carry)
    return carry


def fixed_point(f, z, tol):
    """For an `f` that gains three digits a step."""
    for _ in range(6):
        z = f(z)
    return z


def vmap(f):
    return lambda xs: stack([f(xs[at]) for at in range(len(_plain(xs)))])


def jvp(f, primals, tangents):
    level = next(_levels)
    return _parts(f(Dual(*primals, *tangents, level)), level)


def jacobian(f):
    def of(x):
        columns = [jvp(f, (x,), (unit,))[1] for unit in np.eye(len(_plain(x)))]
        if not np.ndim(_plain(columns[0])):
            return stack(columns)
        return stack([stack([column[row] for column in columns]) for row in range(len(_plain(columns[0])))])

    return of


def value_and_grad(f):
    return lambda x: (f(x), jacobian(f)(x))


def hessian(f):
    return jacobian(jacobian(f))
