"""Loops and branches: written for Paddle, differentiated once read, and refused when their blocks are unsound."""

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.core.limits import MAX_BODY_DEPTH
from opdef.files.programs import read
from tests.helpers import build, finite_difference
from tests.interop.paddle.calls import floats
from tests.interop.paddle.legacy import arrays, assert_agree, meta, op, run_here, write_graph


def swapping(x):
    return opdef.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[2], c[1]), (0, x, x * 2))[1:]


def growing(x):
    def step(y):
        return opdef.cond(ops.sum(y) > 0, lambda: y * 1.5 + ops.sin(x), lambda: 1 - y)

    return opdef.while_loop(lambda y: ops.max(abs(y)) < 9, step, x)


def scanned(x, reverse=False):
    return opdef.scan(lambda carry, row: (ops.tanh(carry + row), carry * row), x[0], x, reverse=reverse)


CALLS = {
    "carries that change places": swapping,
    "a branch in a loop": growing,
    "its gradient": lambda x: opdef.gradients(growing(x), [x]),
    "a scan backwards": lambda x: scanned(x, True),
    "the gradient of a scan": lambda x: opdef.gradients(scanned(x)[1], [x]),
    "a large constant in a branch": lambda x: opdef.cond(
        x[0, 0] > 0, lambda: np.arange(5e3) @ np.arange(5e3) + x, x.copy
    ),
    "a size from values": lambda x: ops.arange(ops.size_from(ops.sum(x > 0))),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_file_gives_what_the_program_does(name, run_file, tmp_path):
    program, feed, outputs = build(CALLS[name], floats(3, 2, dtype="float64"), symbolic=True)
    outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    opdef.save(program, tmp_path / "m.pdmodel", outputs)
    # With -20 the loop takes no step. Its gradient then has empty tensors, which Paddle cannot multiply.
    for factor in (1, -2 if name == "its gradient" and run_file is not run_here else -20):
        scaled = {name: x * factor for name, x in feed.items()}
        expected = opdef.Executor(optimize=False).run(program, scaled, outputs)
        assert_agree(run_file(tmp_path / "m.pdmodel", scaled), expected, 1e-12)


def test_a_loop_that_was_read_has_a_gradient(networks):
    program, x = opdef.load(networks / "2.6.2/loops"), arrays(networks / "2.6.2/loops/feed0.npz")["x"]
    executor, total = opdef.Executor(optimize=False), ops.sum(program.var(program.fetch_names[2]))
    (gradient,) = executor.run(program, {"x": x}, opdef.gradients(total, [program.var("x")]))
    expected = finite_difference(lambda x: executor.run(program, {"x": x}, total)[0], x, step=2e-3)
    np.testing.assert_allclose(gradient, expected, atol=0.01 * abs(expected).max())


FEEDS = {"x": meta(2), "go": meta(dtype="bool")}


def loop(block):
    return op("while", "Condition=go", "Out=x,go", sub_block=block)


def nested(path, depth):
    innermost = [op("scale", "X=x", "Out=x", bias=1.0), op("logical_not", "X=go", "Out=go")]
    return write_graph(path, [loop(1)], FEEDS, ["x"], blocks=[*([loop(n + 1)] for n in range(1, depth)), innermost])


def test_blocks_nest_up_to_the_limit(tmp_path):
    assert run_here(nested(tmp_path / "m.pdmodel", 3), {"x": [1, 2], "go": True})[0].tolist() == [2, 3]
    assert opdef.validate(nested(tmp_path / "m.pdmodel", MAX_BODY_DEPTH)) == []
    with pytest.raises(opdef.ResourceExhaustedError, match="at most 16 levels deep"):
        opdef.load(nested(tmp_path / "m.pdmodel", MAX_BODY_DEPTH + 1))


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ([loop(1)], "blocks[1].ops[0] holds block 1, which is missing or another op's"),
        ([loop(2)], "holds block 2, which is missing"),
        ([op("concat", "X=x,x", "Out=x")], "a step that changes 'x' from float32[2] to float32[4] is not supported"),
        ([op("write_to_array", "X=x", "Out=x")], "blocks[1].ops[0]: op 'write_to_array' is not supported"),
    ],
)
def test_refusals(block, message, tmp_path):
    (problem,) = opdef.validate(write_graph(tmp_path / "m.pdmodel", [loop(1)], FEEDS, ["x"], blocks=[block]))
    assert message in str(problem)


def test_only_the_op_at_fault_is_marked_as_unsupported(tmp_path):
    graph = [
        op("sequence_pool", "X=x", "Out=a"),
        op("relu", "X=a", "Out=b"),
        op("transpose2", "X=b", "Out=c", axis=[1, 0]),
    ]
    program, (problem,) = read(write_graph(tmp_path / "m.pdmodel", graph, FEEDS, ["c"]))
    assert problem.message == "op 'sequence_pool' is not supported (1 op)"
    assert [one.type for one in program.ops] == ["unsupported", "relu", "unread"]


def test_a_loop_is_shown_with_the_unsupported_ops_inside_it(tmp_path):
    graph = [loop(1), op("tensor_array_to_tensor", "X=list", "Out=y")]
    block = [op("write_to_array", "X=x", "Out=list"), op("logical_not", "X=go", "Out=go")]
    program, _ = read(write_graph(tmp_path / "m.pdmodel", graph, FEEDS, ["y"], blocks=[block]))
    marked = [[one.attrs["op"] for one in block.ops if one.type == "unsupported"] for block in program.blocks]
    assert marked == [["tensor_array_to_tensor"], [], ["write_to_array"]]
