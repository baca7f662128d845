"""`opdef.scan`, `cond`, `while_loop` and `fixed_point`: Python functions on nested values, as ops with bodies."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opdef import ops
from opdef.core import trees
from opdef.core.bodies import Closure, tracing_body
from opdef.core.call import builder_of
from opdef.core.closed import Parameter
from opdef.core.dims import Dim, DimLike
from opdef.core.dtypes import BOOL, kind_rank
from opdef.core.errors import InvalidArgumentError, OpdefError
from opdef.core.literals import to_array
from opdef.core.meta import TensorMeta, unify_dims, unify_shapes
from opdef.core.node import current_origin
from opdef.core.operand import Operand
from opdef.ops.control.scan import entry_of, scan_over
from opdef.transforms.function import Function


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: DimLike | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` along the first dim of `xs`. Returns the last carry and the stacked `y`.

    `f` is traced, so the program holds one step however many there are. Carries, `xs` and `y` may nest in tuples,
    lists and dicts, or be None.

    Args:
        init: The first carry. Its shapes and dtypes must not change; a Python number takes the dtype `f` gives it.
        length: The number of steps, which may be symbolic or 0. It is needed only where there are no `xs`.
        reverse: Go from the last `x` to the first. Each `y` is still stored at the place of its `x`.
    """

    def build(init: Any, xs: Any) -> tuple[Any, Any]:
        sequences = _Tree.of(xs, "xs")
        steps, ys = _length(sequences, length), []

        def step(carry: Any, *entries: Operand) -> tuple[Any, list[Operand]]:
            returned = f(carry, sequences.filled(entries))
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                raise InvalidArgumentError(f"f must return a pair, (carry, y), not {_described(returned)}")
            ys.append(_Tree.of(returned[1], "y"))
            return returned[0], ys[-1].values

        entries = [Parameter(name, entry_of(x)) for name, x in zip(sequences.names, sequences.values, strict=True)]
        first, body = _loop_body(step, _Tree.of(init, "carry"), entries, "f", "scan")

        def flat(carry: list[Operand], entries: list[Operand]) -> tuple[list[Operand], list[Operand]]:
            results = body.apply([*carry, *entries])
            return results[: len(carry)], results[len(carry) :]

        carry, stacks = scan_over(flat, first.values, sequences.values, steps, reverse)
        return first.filled(carry), ys[-1].filled(stacks)

    results: tuple[Any, Any] = _call("scan", build, {"f": f}, init, xs)
    return results


def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred` holds, and `false_fun(*operands)` if not. Both are traced, and one runs.

    Their results must agree in nesting, shapes and dtypes. Under `vmap` each entry takes its own branch, and the
    other raises nothing and adds no NaN to a gradient.
    """

    def build(pred: Any, operands: tuple[Any, ...]) -> Any:
        flag, returned = _flag(pred, "pred"), list[_Tree]()

        def branch(function: Callable[..., Any]) -> list[Operand]:
            leaves, structure = trees.flatten(operands)
            own = [+leaf if isinstance(leaf, Operand) else leaf for leaf in leaves]
            tree = _Tree.of(function(*trees.unflatten(structure, own)), "result")
            returned.append(tree.like(returned[0], "true_fun", "false_fun") if returned else tree)
            return returned[-1].values

        if_true = _traced(lambda: branch(true_fun), [], "true_fun", "cond")
        if_false = _traced(lambda: branch(false_fun), [], "false_fun", "cond")
        dtypes = []
        for name, a, b in zip(returned[0].names, returned[0].values, returned[1].values, strict=True):
            dtypes.append(b.dtype if _may_become(a, b) else a.dtype)
            if unify_shapes(a.shape, b.shape) is None or not (b.dtype == dtypes[-1] or _may_become(b, a)):
                raise InvalidArgumentError(f"{name} is {a.meta} from true_fun, but {b.meta} from false_fun")

        def in_those_dtypes(body: Closure) -> Callable[[], list[Operand]]:
            return lambda: [x.astype(dtype) for x, dtype in zip(body.apply([]), dtypes, strict=True)]

        return returned[0].filled(ops.cond(flag, in_those_dtypes(if_true), in_those_dtypes(if_false)) if dtypes else [])

    return _call("cond", build, {"true_fun": true_fun, "false_fun": false_fun}, pred, operands)


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init: Any) -> Any:
    """Run `carry = body_fun(carry)` for as long as `cond_fun(carry)` holds, and return the last carry.

    The carry is as for `scan`. Gradients go back through every step that was taken. To iterate to convergence, use
    `fixed_point`: after a good first guess this loop ends when the value has converged, but not its derivative.
    """

    def build(init: Any) -> Any:
        first, body = _loop_body(
            lambda carry: (body_fun(carry), []), _Tree.of(init, "carry"), [], "body_fun", "while_loop"
        )

        def goes_on(*carry: Operand) -> Operand:
            return _flag(cond_fun(first.filled(carry)), "what cond_fun returns")

        condition = _traced(goes_on, first.parameters(), "cond_fun", "while_loop")
        return first.filled(ops.while_loop(first.values, condition, body).carry)

    return _call("while_loop", build, {"cond_fun": cond_fun, "body_fun": body_fun}, init)


def fixed_point(f: Callable[[Any], Any], init: Any, tol: float | None = None, max_steps: int = 1000) -> Any:
    """Iterate `z = f(z)` from `init` until it stops changing, and return `z`.

    Derivatives are those of the exact solution, by whatever `f` closes over, and their memory does not grow with the
    steps. Not converging, here or in a gradient, is an error that gives the residual.

    Args:
        tol: It stops when no entry changes by more than this, relative to the largest entry. By default ε^¾ of the
            dtype, which is 2e-12 for float64.
    """

    def build(init: Any) -> Any:
        first, body = _loop_body(lambda z: (f(z), []), _Tree.of(init, "z"), [], "f", "fixed_point")
        return first.filled(ops.fixed_point(first.values, body, tol, max_steps))

    return _call("fixed_point", build, {"f": f}, init)


def _call(name: str, build: Callable[..., Any], functions: dict[str, Any], *args: Any) -> Any:
    try:
        for role, function in functions.items():
            if not callable(function):
                raise InvalidArgumentError(f"{role} must be a function, not {type(function).__name__}")
        # Traced anew at each call, as the functions may read values that have changed since.
        return Function(build)(*args)
    except OpdefError as error:
        raise error.at(name, current_origin()) from error.__cause__


class _Tree(NamedTuple):
    """A nested value, taken apart."""

    values: list[Operand]
    structure: trees.Structure
    names: list[str]

    @classmethod
    def of(cls, tree: Any, name: str) -> _Tree:
        leaves, structure = trees.flatten(tree)
        names = trees.paths(structure, name)
        return cls(list(map(_as_operand, leaves, names)), structure, names)

    def filled(self, values: Sequence[Operand]) -> Any:
        return trees.unflatten(self.structure, values)

    def parameters(self) -> list[Parameter]:
        return [Parameter(name, x.meta, x.is_weak) for name, x in zip(self.names, self.values, strict=True)]

    def like(self, other: _Tree, its_source: str, own_source: str) -> _Tree:
        """In the order of `other`. A list may stand for a tuple, and a dict may have its keys in any order."""
        if sorted(self.names) != sorted(other.names):
            its, own = (", ".join(tree.names) or "nothing" for tree in (other, self))
            raise InvalidArgumentError(f"the nesting differs: {its_source} gives {its}, but {own_source} gives {own}")
        by_name = dict(zip(self.names, self.values, strict=True))
        return other._replace(values=self.values if self.names == other.names else [by_name[x] for x in other.names])


def _as_operand(leaf: Any, name: str) -> Operand:
    """A Python number or a dim stays weak: it has no dtype of its own yet."""
    if isinstance(leaf, Operand):
        return leaf
    value = ops.full((), leaf) if isinstance(leaf, Dim) else builder_of([]).constant(to_array(leaf, name))
    value.is_weak = type(leaf) in (int, float, complex, Dim)
    return value


def _may_become(value: Operand, other: Operand) -> bool:
    """Whether `value` is a Python number that can take the dtype of `other`."""
    return value.is_weak and kind_rank(value.dtype) <= kind_rank(other.dtype)


def _traced(function: Callable[..., Any], parameters: list[Parameter], role: str, op_type: str) -> Closure:
    try:
        with tracing_body():
            return Closure.of(function, parameters)
    except OpdefError as error:
        if error.op_type:
            error.within(role, op_type, current_origin())
        raise


def _loop_body(
    step: Callable[..., tuple[Any, list[Operand]]], init: _Tree, entries: list[Parameter], role: str, op_type: str
) -> tuple[_Tree, Closure]:
    """The first carry and the flat body, traced until each Python number in `init` has the dtype a step gives it."""
    count, carry = len(init.values), init
    returned: list[Operand] = []

    def flat(*values: Operand) -> list[Operand]:
        new, ys = step(init.filled(values[:count]), *values[count:])
        returned[:] = (
            _Tree.of(new, init.names[0].partition(".")[0] if count else "carry").like(init, "init", role).values
        )
        pairs = zip(returned, values, strict=False)
        return [*(new.astype(old.dtype) if _may_become(new, old) else new for new, old in pairs), *ys]

    # A dtype moves on by one carry in each round.
    for _ in range(count + 2):
        body = _traced(flat, [*carry.parameters(), *entries], role, op_type)
        triples = list(zip(init.values, carry.values, body.graph.outputs, strict=False))
        dtypes = [new.dtype if _may_become(first, new) else old.dtype for first, old, new in triples]
        if not any(old.is_weak or old.dtype != dtype for old, dtype in zip(carry.values, dtypes, strict=True)):
            break
        carry = init._replace(
            values=[ops.cast(x, dtype) if x.is_weak else x for x, dtype in zip(init.values, dtypes, strict=True)]
        )
    for name, old, new in zip(init.names, body.graph.inputs, body.graph.outputs, strict=False):
        if old.dtype != new.dtype or unify_shapes(old.shape, new.shape) is None:
            raise InvalidArgumentError(
                f"{name} comes into {role} as {old.meta}, but leaves it as {new.meta}; "
                "give init the shape and dtype that every step keeps"
            )
    return carry, body


def _length(xs: _Tree, length: DimLike | None) -> DimLike:
    sizes: dict[str, DimLike] = {}
    if length is not None:
        if not isinstance(length, Dim) and (not hasattr(length, "__index__") or operator.index(length) < 0):
            raise InvalidArgumentError(f"length must be a dim or an integer from 0 up, not {length!r}")
        sizes["length"] = length if isinstance(length, Dim) else operator.index(length)
    for name, x in zip(xs.names, xs.values, strict=True):
        if not x.ndim:
            remedy = (
                "give a number of steps as length=" if name == "xs" else "a list of numbers needs np.array around it"
            )
            raise InvalidArgumentError(f"{name} has no dim to go along; {remedy}")
        sizes[name] = x.shape[0]
    if not sizes:
        raise InvalidArgumentError("there are no xs, so it needs a length")
    steps: DimLike | None = next(iter(sizes.values()))
    for size in sizes.values():
        steps = None if steps is None else unify_dims(steps, size)
    if steps is None:
        raise InvalidArgumentError(
            f"the numbers of steps differ: {', '.join(f'{x} has {n}' for x, n in sizes.items())}"
        )
    return steps


def _flag(value: Any, subject: str) -> Operand:
    """A number counts as true unless it is zero."""
    if isinstance(value, tuple | list | dict | None) or (flag := _as_operand(value, subject)).ndim:
        raise InvalidArgumentError(
            f"{subject} must be one value with no dims, not {_described(value)}; "
            "reduce it with np.all or np.any, or choose entry by entry with np.where"
        )
    return flag if flag.dtype in BOOL else flag != 0


def _described(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    return str(TensorMeta(value.shape, value.dtype)) if hasattr(value, "dtype") else type(value).__name__
