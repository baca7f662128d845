"""`opdef.value_and_grad` and `opdef.jvp`, and what they share with `opdef.jacobian`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from opdef import ops
from opdef.core import trees
from opdef.core.call import builder_of
from opdef.core.closed import as_output
from opdef.core.dtypes import as_dtype, is_complex, is_differentiable
from opdef.core.errors import InvalidArgumentError, OpdefError
from opdef.core.literals import to_array
from opdef.core.meta import unify_shapes
from opdef.core.node import current_origin
from opdef.core.operand import Operand
from opdef.core.tracing import apart
from opdef.grad import forward
from opdef.grad.backward import backpropagate
from opdef.transforms.function import Function


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that returns what `f` does, and its gradient. That of a complex argument is dL/dRe + i dL/dIm.

    Args:
        f: Returns one real number. Its arguments may nest in tuples, lists and dicts, and their gradients nest alike.
        argnums: The position of the argument to differentiate, or a tuple of them for a tuple of gradients.
        has_aux: `f` returns `(number, anything)`, and the result is `((number, anything), gradient)`.
    """

    def compute(call: Differentiated) -> tuple[Any, Any]:
        results, structure, aux = call.run(call.inputs)
        if structure is not None or results[0].ndim or not is_differentiable(results[0].dtype):
            found = results[0].meta if structure is None else structure[0].__name__
            remedy = "opdef.jacobian takes any result" if structure is None else "for more results, say has_aux=True"
            raise call.refusal(f"f must return one real number with no dims, not {found}; {remedy}")
        (value,) = results
        if is_complex(value.dtype):
            raise call.refusal(f"f must return a real number, not {value.dtype}; take its .real, or use opdef.jacobian")
        gradients = gradients_of([(value, ones(value))], call.inputs)
        return (value, aux) if has_aux else value, trees.unflatten(call.structure, gradients)

    return differentiating("value_and_grad", f, argnums, has_aux, compute)


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`f(*primals)`, and its derivative as the arguments move along `tangents`.

    Args:
        primals: A tuple or list of the arguments, which may nest in tuples, lists and dicts.
        tangents: The same nesting, shapes and dtypes.
        has_aux: `f` returns `(result, anything)`, and `anything` comes third.
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        kinds = f"{type(primals).__name__} and {type(tangents).__name__}"
        raise refusal("jvp", f"primals and tangents are tuples with an entry for each argument, not {kinds}")
    expected, (given, structure) = trees.flatten(tuple(primals))[1], trees.flatten(tuple(tangents))
    names = trees.paths(expected, "tangents")
    by_name = dict(zip(trees.paths(structure, "tangents"), given, strict=True))
    if by_name.keys() != set(names):
        raise refusal("jvp", f"tangents must nest as primals does, with {names}, but it has {list(by_name)}")

    def compute(call: Differentiated) -> tuple[Any, ...]:
        directions = [_as_tangent(by_name[name], x, name) for name, x in zip(names, call.inputs, strict=True)]
        results, structure, aux = call.run(call.inputs)
        found = tangents_of(results, call.inputs, directions)
        return trees.unflatten(structure, results), trees.unflatten(structure, found), *[aux] * has_aux

    return differentiating("jvp", f, tuple(range(len(primals))), has_aux, compute)(*primals)


def _as_tangent(given: Any, primal: Operand, name: str) -> Operand:
    is_number = type(given) in (int, float, complex) or getattr(given, "is_weak", False)
    with _credited_to("jvp"):
        tangent = as_output(primal.builder, given if isinstance(given, Operand) else to_array(given, name))
    # A real direction is a complex one too, and a Python number takes the dtype of its argument.
    castable = is_complex(tangent.dtype) <= is_complex(primal.dtype) and (
        is_number or primal.is_weak or np.can_cast(tangent.dtype, primal.dtype)
    )
    if not castable or unify_shapes(tangent.shape, primal.shape) is None:
        raise refusal("jvp", f"{name} must be {primal.meta} as its argument is, not {tangent.meta}")
    tangent = tangent.astype(primal.dtype)
    return tangent if tangent.shape == primal.shape else ops.reshape(ops.match_shape(tangent, primal), primal.shape)


def gradients_of(seeds: list[tuple[Operand, Operand]], inputs: Sequence[Operand]) -> list[Operand]:
    totals = backpropagate(builder_of([]), seeds, inputs)
    return [totals[x] if x in totals else ops.zeros(x.shape, x.dtype) for x in inputs]


def tangents_of(results: Sequence[Operand], inputs: Sequence[Operand], given: Sequence[Operand]) -> list[Operand]:
    found = forward.tangents(results, inputs, given)
    return [
        ops.zeros(x.shape, x.dtype) if tangent is None else tangent for x, tangent in zip(results, found, strict=True)
    ]


def ones(like: Operand) -> Operand:
    one = builder_of([]).constant(np.ones((), like.dtype))
    return ops.broadcast_to(one, like.shape) if like.ndim else one


class Differentiated(NamedTuple):
    """A call of `f` that is being traced, with stand-ins for the arguments to differentiate."""

    transform: str
    inputs: Sequence[Operand]
    structure: trees.Structure
    """How the inputs nest."""
    run: Callable[[Sequence[Operand]], tuple[list[Operand], trees.Structure, Any]]
    """Calls `f` with these in their place. Gives its results, how they nest, and what `has_aux` sets apart."""

    def refusal(self, message: str) -> OpdefError:
        return refusal(self.transform, message)


def refusal(transform: str, message: str) -> OpdefError:
    return InvalidArgumentError(message).at(transform, current_origin())


@contextlib.contextmanager
def _credited_to(transform: str) -> Iterator[None]:
    try:
        yield
    except OpdefError as error:
        raise error.at(transform, current_origin()) from error.__cause__


def differentiating(
    transform: str,
    f: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool,
    compute: Callable[[Differentiated], Any],
) -> Callable[..., Any]:
    """A function with the parameters of `f`, which returns what `compute` builds."""
    if not callable(f):
        raise refusal(transform, f"f must be a function, not {type(f).__name__}")
    is_one = not isinstance(argnums, Sequence)
    numbers: list[Any] = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if any(isinstance(number, bool) or not isinstance(number, int | np.integer) for number in numbers):
        remedy = f"; {transform} returns a function, so write {transform}(f)(x)"
        raise refusal(transform, f"argnums is an integer or a tuple of them, not {argnums!r}{remedy}")

    @functools.wraps(f, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise refusal(transform, f"argnums is {argnums}, but {len(args)} arguments were given by position")
        places = [number % len(args) for number in numbers]
        if len(set(places)) < len(places):
            raise refusal(transform, f"argnums names an argument twice: {argnums}")
        leaves, structure = trees.flatten(args[places[0]] if is_one else tuple(args[at] for at in places))
        names = [name for at in places for name in trees.paths(trees.flatten(args[at])[1], f"args.{at}")]

        def run(inputs: Sequence[Operand]) -> tuple[list[Operand], trees.Structure, Any]:
            chosen = trees.unflatten(structure, apart(inputs, inputs))
            changed = dict(zip(places, [chosen] if is_one else chosen, strict=True))
            returned, aux = f(*(changed.get(at, arg) for at, arg in enumerate(args)), **kwargs), None
            if has_aux:
                if not isinstance(returned, tuple | list) or len(returned) != 2:
                    raise refusal(transform, f"with has_aux=True f must return a pair, not {type(returned).__name__}")
                returned, aux = returned
            results, nesting = trees.flatten(returned)
            with _credited_to(transform):
                return [as_output(builder_of([]), x) for x in results], nesting, aux

        # Traced anew at each call, as `f` may read values that have changed since.
        traced = Function(lambda *args: compute(Differentiated(transform, args, structure, run)))
        return traced(*(_as_input(transform, leaf, name) for leaf, name in zip(leaves, names, strict=True)))

    return differentiated


def _as_input(transform: str, leaf: Any, name: str) -> Any:
    if isinstance(leaf, float | complex):
        return leaf
    if not hasattr(leaf, "__array__") or isinstance(leaf, type):
        found, remedy = f"of type {type(leaf).__name__}", f"; write {leaf}.0" * (type(leaf) is int)
        if remedy and name.count(".") > 1:
            remedy += ". A list is taken number by number; for one vector, pass np.array(numbers, float)"
        raise refusal(transform, f"{name} must be floating or complex to be differentiated, but it is {found}{remedy}")
    with _credited_to(transform):
        tensor = leaf if isinstance(leaf, Operand | np.ndarray) else to_array(leaf, name)
    if not is_differentiable(as_dtype(tensor.dtype)):
        found = f"{tensor.dtype}; convert it with .astype(float)"
        raise refusal(transform, f"{name} must be floating or complex to be differentiated, but it is {found}")
    return tensor
