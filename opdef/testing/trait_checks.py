"""Checks of what an op declares so that derivatives are right at masks, kinks and ties."""

from __future__ import annotations

import itertools

import numpy as np

from opdef.core.call import builder_of
from opdef.core.dtypes import is_differentiable
from opdef.core.errors import InvalidArgumentError
from opdef.grad.backward import by_rule, fitted
from opdef.grad.grad_op_maker import GradOpMaker
from opdef.grad.gradients import gradients
from opdef.graph.building import program_guard
from opdef.testing.calls import Call, CallProgram, Values, differentiable, labelled, sources_of
from opdef.testing.comparison import in_double, require_equal
from opdef.testing.report import Fault


def check_moves(graph: CallProgram) -> bool:
    """Inputs of all ones and all twos count the elements that each result holds. Values must not steer them."""
    call, kind = graph.call, graph.call.schema.traits.moves
    moved = {name: x for name, x in call.arrays.items() if is_differentiable(x.dtype)}
    if not (kind and moved):
        return False

    def results(changed: dict[str, Values]) -> list[Values]:
        return [in_double(x) for x in itertools.chain(*graph.results(changed=changed)) if is_differentiable(x.dtype)]

    ones, twos = (results({name: np.full_like(x, value) for name, x in moved.items()}) for value in (1, 2))
    given, negated = results({}), results({name: np.asarray(-x) for name, x in moved.items()})
    elements = np.concatenate([in_double(x).ravel() for x in moved.values()])
    for one, two, plus, minus in zip(ones, twos, given, negated, strict=True):
        is_filler = (one == two) | np.isnan(one) if kind == "pads" else np.zeros(one.shape, bool)
        is_held = (one == np.round(abs(one))) if kind == "adds" else (one == 1) & np.isin(plus, elements)
        if not np.all(is_filler | (is_held & (two == 2 * one) & (plus == -minus))):
            held = {"copies": "an element", "pads": "a filler or an element", "adds": "a sum of elements"}[kind]
            raise Fault(f"the op says moves={kind!r}, but a result is not {held} of its inputs, from a fixed place")
    return True


def check_of_square(call: Call) -> bool:
    """`of_square` is the gradient of half the squared result."""
    maker = call.schema.grad_maker
    if maker is None or maker.of_square is GradOpMaker.of_square:
        return False
    graph = CallProgram(call)
    ((length,),), sources = graph.outputs, sources_of(call.schema, graph.inputs)
    assert length.producer
    seed = graph.data("seed", call.draw(length.dtype, "of_square")(*length.shape))
    with program_guard(graph.program):
        terms = dict(by_rule("of_square", builder_of([]), length.producer, {length: seed}, {*sources.values()}))
        if not terms:
            return False
        right = gradients(length, list(sources.values()), [seed * length])
        declared = [fitted(terms[x], x) if x in terms else 0 * x for x in sources.values()]
    found, expected = (dict(zip(sources, graph.run(values), strict=True)) for values in (declared, right))
    require_equal(call, found, expected, "of_square is not the gradient of half the squared result")
    return True


def check_spectrum(call: Call) -> bool:
    """Each value has a vector, and the gradient is finite where every matrix is an identity, so that all values tie."""
    schema, spectrum = call.schema, call.schema.traits.spectrum
    if spectrum is None:
        return False
    graph = CallProgram(call.mapped(lambda _, x: x * 0 + np.eye(*x.shape[-2:], dtype=x.dtype) if x.ndim > 1 else x))
    outputs, sources = differentiable(labelled(schema.outputs, graph.outputs)), sources_of(schema, graph.inputs)
    values = outputs[spectrum.values]
    for name, axis in spectrum.vectors.items():
        if outputs[name].shape[axis] < values.shape[-1]:
            raise Fault(f"dim {axis} of {name}, which is {outputs[name].meta}, does not count the {values.meta} values")
    seeds = [graph.data(f"{name} seed", call.draw(x.dtype, name)(*x.shape)) for name, x in outputs.items()]
    with program_guard(graph.program):
        slopes = gradients(list(outputs.values()), list(sources.values()), seeds)
    try:
        found = graph.run(slopes)
    except InvalidArgumentError:
        return False
    if not all(np.isfinite(x).all() for x in found):
        raise Fault("the gradient is not finite at an identity matrix: leave out the terms of tied values")
    return True
