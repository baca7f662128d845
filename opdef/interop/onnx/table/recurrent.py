"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from opdef import ops
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.operand import Operand
from opdef.interop.layers.recurrent import Activation, Cell, gru_cell, lstm_cell, over_time, plain_cell
from opdef.interop.onnx.rules import reads
from opdef.interop.onnx.table.computed import check_rank, moved

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
Floats: TypeAlias = tuple[float, ...]
Names: TypeAlias = tuple[str, ...]

# Each with the defaults of those of alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Operand], Floats]] = {
    "relu": (ops.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "softplus": (ops.softplus, ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "leakyrelu": (ops.leaky_relu, (0.01,)),
    "elu": (ops.elu, (1.0,)),
    "thresholdedrelu": (lambda x, alpha: ops.where(x > alpha, x, 0), (1.0,)),
    "hardsigmoid": (ops.hard_sigmoid, (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * ops.tanh(beta * x), (1.0, 1.0)),
}


def _activations(
    names: Names, defaults: str, direction: Direction, alphas: Floats, betas: Floats, clip: float | None
) -> list[list[Activation]]:
    """For each direction. An LSTM's third, that of the memory, is not clipped."""
    count, directions, given = len(defaults.split()), 1 + (direction == "bidirectional"), (iter(alphas), iter(betas))
    names = names or tuple(defaults.split()) * directions
    if len(names) < count * directions:
        raise InvalidArgumentError(f"it needs {count * directions} activations, not {len(names)}")

    def activation(name: str, is_clipped: bool) -> Activation:
        if name.lower() not in _ACTIVATIONS:
            raise UnimplementedError(f"the activation {name!r} is not supported")
        function, own = _ACTIVATIONS[name.lower()]
        settings = list(map(next, given, own))
        return lambda x: function(ops.clip(x, -clip, clip) if clip is not None and is_clipped else x, *settings)

    return [[activation(names[side * count + at], at < 2) for at in range(count)] for side in range(directions)]


def _layer(
    x: Operand,
    weights: Operand,
    biases: Operand | None,
    cells: Sequence[Cell],
    first: Sequence[Operand | None],
    lengths: Operand | None,
    hidden: Any,
    direction: Direction,
    batch_first: bool,
) -> list[Operand]:
    for tensor in x, weights:
        check_rank(tensor, 3, 3)
    if batch_first:
        x, first = moved(x, 0, 1), [None if one is None else moved(one, 0, 1) for one in first]
    outputs, states = [], []
    for side, cell in enumerate(cells):
        inputs = x @ weights[side].mT if biases is None else x @ weights[side].mT + biases[side]
        start = [ops.zeros((x.shape[1], hidden), x.dtype) if one is None else one[side] for one in first]
        steps, last = over_time(cell, start, inputs, lengths, reverse=direction == "reverse" or side == 1)
        outputs.append(steps)
        states.append(last)
    stacked = ops.stack(outputs, 1)
    lasts = [ops.stack(sides, int(batch_first)) for sides in zip(*states, strict=True)]
    return [moved(stacked, 2, 0) if batch_first else stacked, *lasts]


def _summed(biases: Operand | None) -> Operand | None:
    """Those of the input and of the hidden state."""
    return None if biases is None else ops.add(*ops.split(biases, 2, -1))


@reads("RNN", "scan", ignored="hidden_size")
def rnn(
    X: Operand,
    W: Operand,
    R: Operand,
    B: Operand | None = None,
    lengths: Operand | None = None,
    hidden: Operand | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Names = (),
    clip: float | None = None,
    direction: Direction = "forward",
    layout: bool = False,
) -> list[Operand]:
    sides = _activations(activations, "tanh", direction, activation_alpha, activation_beta, clip)
    cells = [plain_cell(R[side], *functions) for side, functions in enumerate(sides)]
    return _layer(X, W, _summed(B), cells, [hidden], lengths, R.shape[-1], direction, layout)


@reads("GRU", "scan", ignored="hidden_size")
def gru(
    X: Operand,
    W: Operand,
    R: Operand,
    B: Operand | None = None,
    lengths: Operand | None = None,
    hidden: Operand | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Names = (),
    clip: float | None = None,
    direction: Direction = "forward",
    layout: bool = False,
    linear_before_reset: bool = False,
) -> list[Operand]:
    sides = _activations(activations, "sigmoid tanh", direction, activation_alpha, activation_beta, clip)
    of_input, of_hidden = (None, None) if B is None else ops.split(B, 2, -1)
    cells = [
        gru_cell(R[side], None if of_hidden is None else of_hidden[side], "urc", functions, linear_before_reset)
        for side, functions in enumerate(sides)
    ]
    return _layer(X, W, of_input, cells, [hidden], lengths, R.shape[-1], direction, layout)


@reads("LSTM", "scan", ignored="hidden_size")
def lstm(
    X: Operand,
    W: Operand,
    R: Operand,
    B: Operand | None = None,
    lengths: Operand | None = None,
    hidden: Operand | None = None,
    memory: Operand | None = None,
    peepholes: Operand | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Names = (),
    clip: float | None = None,
    direction: Direction = "forward",
    input_forget: bool = False,
    layout: bool = False,
) -> list[Operand]:
    sides = _activations(activations, "sigmoid tanh tanh", direction, activation_alpha, activation_beta, clip)
    cells = [
        lstm_cell(R[side], "iofc", functions, None if peepholes is None else peepholes[side], input_forget)
        for side, functions in enumerate(sides)
    ]
    return _layer(X, W, _summed(B), cells, [hidden, memory], lengths, R.shape[-1], direction, layout)
