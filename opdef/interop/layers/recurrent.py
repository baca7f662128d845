"""Recurrent layers: a cell, and the scan that takes it along sequences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from opdef import ops
from opdef.core.operand import Operand
from opdef.ops.control.scan import scan_over

Activation: TypeAlias = Callable[[Operand], Operand]
Cell: TypeAlias = Callable[[Operand, Sequence[Operand]], Sequence[Operand]]
"""From one step's projected input and the states, the new states. The first state is also the step's output."""


def over_time(
    cell: Cell, states: Sequence[Operand], inputs: Operand, lengths: Operand | None = None, reverse: bool = False
) -> tuple[Operand, list[Operand]]:
    """The outputs, [steps, batch, hidden], and the last states.

    Args:
        inputs: [steps, batch, gates * hidden], which is the layer's input times its weights, plus the bias.
        lengths: [batch]. Past its length a sequence keeps its states, and its outputs are 0.
    """
    steps, sequences = inputs.shape[0], [inputs]
    if lengths is not None:
        within = (ops.arange(steps)[:, None] < lengths.astype("int64"))[..., None]
        sequences = [ops.where(within, inputs, 0), within]

    def step(old: list[Operand], entries: list[Operand]) -> tuple[Sequence[Operand], list[Operand]]:
        new = cell(entries[0], old)
        if lengths is None:
            return new, [new[0]]
        return [ops.where(entries[1], *pair) for pair in zip(new, old, strict=True)], [ops.where(entries[1], new[0], 0)]

    last, (outputs,) = scan_over(step, states, sequences, steps, reverse)
    return outputs, last


def _gates(stacked: Operand, order: str, axis: int = -1) -> dict[str, Operand]:
    return dict(zip(order, ops.split(stacked, len(order), axis), strict=True))


def plain_cell(weights: Operand, activation: Activation) -> Cell:
    """Here and below, `weights` are those of the hidden state: [gates * hidden, hidden]."""
    transposed = weights.mT
    return lambda x, states: [activation(x + states[0] @ transposed)]


def lstm_cell(
    weights: Operand,
    order: str,
    activations: Sequence[Activation] = (),
    peepholes: Operand | None = None,
    coupled: bool = False,
) -> Cell:
    """Its states are the hidden one and the memory.

    Args:
        order: Of the input, forget and output gates and the candidate, as in "ifco".
        activations: Of the gates, the candidate and the memory. By default sigmoid, tanh and tanh.
        peepholes: [3 * hidden], by which the gates, in their order, also see the memory.
        coupled: The forget gate is 1 less the input gate.
    """
    on_gate, on_candidate, on_memory = activations or (ops.sigmoid, ops.tanh, ops.tanh)
    transposed, peeps = weights.mT, {} if peepholes is None else _gates(peepholes, order.replace("c", ""))

    def cell(x: Operand, states: Sequence[Operand]) -> list[Operand]:
        hidden, memory = states
        sums = _gates(x + hidden @ transposed, order)

        def gate(name: str, seen: Operand) -> Operand:
            return on_gate(sums[name] + peeps[name] * seen if peeps else sums[name])

        let_in = gate("i", memory)
        memory = (1 - let_in if coupled else gate("f", memory)) * memory + let_in * on_candidate(sums["c"])
        return [gate("o", memory) * on_memory(memory), memory]

    return cell


def gru_cell(
    weights: Operand, bias: Operand | None, order: str, activations: Sequence[Activation] = (), reset_last: bool = True
) -> Cell:
    """Its one state is the hidden one.

    Args:
        bias: That of the hidden state, [3 * hidden], which the reset gate keeps apart from the input's.
        order: Of the reset and update gates and the candidate, as in "ruc".
        activations: Of the gates and the candidate. By default sigmoid and tanh.
        reset_last: The reset gate acts after the candidate's weights, and not before them.
    """
    on_gate, on_candidate = activations or (ops.sigmoid, ops.tanh)
    transposed = weights.mT
    of_candidate = _gates(transposed, order)["c"]

    def cell(x: Operand, states: Sequence[Operand]) -> list[Operand]:
        (hidden,) = states
        product = hidden @ transposed
        new, old = _gates(x, order), _gates(product if bias is None else product + bias, order)
        reset, update = (on_gate(new[name] + old[name]) for name in "ru")
        if reset_last:
            recalled = reset * old["c"]
        else:
            recalled = (reset * hidden) @ of_candidate + (0 if bias is None else _gates(bias, order)["c"])
        return [update * hidden + (1 - update) * on_candidate(new["c"] + recalled)]

    return cell
