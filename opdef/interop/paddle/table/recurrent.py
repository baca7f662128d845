"""Ops that go along padded sequences."""

from __future__ import annotations

from typing import Literal

from opdef import ops
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.operand import Operand
from opdef.interop.layers.recurrent import gru_cell, lstm_cell, over_time, plain_cell
from opdef.interop.paddle.rules import Tensors, reads
from opdef.ops.control.scan import scan_over
from opdef.ops.nn.windows import Count


@reads("rnn", "scan", outputs="Out State", ignored="input_size hidden_size seed")
def read_rnn(
    Input: Operand,
    PreState: Tensors,
    WeightList: Tensors,
    SequenceLength: Operand | None = None,
    *,
    mode: Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"],
    num_layers: Count = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    is_test: bool = False,
) -> tuple[Operand, list[Operand]]:
    """LSTM, GRU and plain cells, stacked and in both directions. Outputs past a sequence's length are 0."""
    if dropout_prob and not is_test and num_layers > 1:
        raise UnimplementedError("training mode, with dropout between the layers, is not supported")
    directions = 1 + is_bidirec
    count, states = num_layers * directions, 1 + (mode == "LSTM")
    if (Input.ndim, len(WeightList), len(PreState)) != (3, 4 * count, states):
        raise InvalidArgumentError(f"it takes an input of 3 dims, {4 * count} weights and {states} states")
    x, ends = Input, []
    for layer in range(num_layers):
        outputs = []
        for at in range(layer * directions, (layer + 1) * directions):
            of_input, of_hidden = WeightList[2 * at : 2 * at + 2]
            bias, hidden_bias = WeightList[2 * (count + at) : 2 * (count + at) + 2]
            if mode == "GRU":
                cell = gru_cell(of_hidden, hidden_bias, "ruc")
            else:
                activation = ops.relu if mode == "RNN_RELU" else ops.tanh
                cell = lstm_cell(of_hidden, "ifco") if mode == "LSTM" else plain_cell(of_hidden, activation)
                bias = bias + hidden_bias
            first = [state[at] for state in PreState]
            output, last = over_time(cell, first, x @ of_input.mT + bias, SequenceLength, at % directions == 1)
            outputs.append(output)
            ends.append(last)
        x = ops.concat(outputs, -1) if is_bidirec else outputs[0]
    return x, [ops.stack(list(one)) for one in zip(*ends, strict=True)]


@reads("viterbi_decode", "scan", outputs="Scores Path")
def read_viterbi_decode(
    Input: Operand, Transition: Operand, Length: Operand, *, include_bos_eos_tag: bool = True
) -> tuple[Operand, Operand]:
    """The paths are as long as the longest sequence, with 0 past each one's end."""
    _, steps, _ = Input.shape
    scores = ops.transpose(Input, (1, 0, 2))
    within = (ops.arange(steps)[:, None] < Length)[..., None]

    def forward(best: list[Operand], entries: list[Operand]) -> tuple[list[Operand], list[Operand]]:
        ways = best[0][..., None] + Transition
        return [ops.where(entries[1], ops.max(ways, 1) + entries[0], best[0])], [ops.argmax(ways, 1)]

    def back(tag: list[Operand], entries: list[Operand]) -> tuple[list[Operand], list[Operand]]:
        return [ops.where(entries[1], ops.take_along_axis(entries[0], tag[0], 1), tag[0])], tag

    first = scores[0] + Transition[-1] if include_bos_eos_tag else scores[0]
    (best,), (origins,) = scan_over(forward, [first], [scores[1:], within[1:]], scores[1:].shape[0])
    best = ops.where(within[0], best + Transition[-2], best) if include_bos_eos_tag else best
    last = ops.argmax(best, 1, keepdims=True)
    (start,), (rest,) = scan_over(back, [last], [origins, within[1:]], origins.shape[0], reverse=True)
    path = ops.where(within, ops.reshape(ops.concat([start[None], rest]), within.shape), 0)
    return ops.max(best, 1), path[: ops.size_from(ops.max(Length)), :, 0].T
