"""What a graph becomes: names, dims, warnings, the list of what is unsupported, and gradients."""

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.interop.paddle.graph import parse_graph, serialize_graph
from tests.helpers import finite_difference
from tests.interop.paddle.legacy import SMALL, meta, op, run_here, write_graph
from tests.interop.paddle.record import SMALL_FEED


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.pdmodel"


def messages(path, severity):
    return [problem.message for problem in opdef.validate(path) if problem.severity == severity]


def test_the_program_has_the_files_names_and_symbolic_dims():
    program = opdef.load(SMALL)
    assert (program.feed_names, program.fetch_names) == (["image"], ["save_infer_model/scale_0.tmp_0"])
    assert str(program.var("conv2d_0.tmp_1").meta) == "float32[N, 4, (H + 1) // 2, (W + 1) // 2]"
    assert program.var("conv2d_0.w_0").kind == "parameter"


def test_shape_arithmetic_becomes_dims(path):
    graph = [
        op("shape", "Input=x", "Out=shape"),
        *(
            op("slice", "Input=shape", f"Out={name}", axes=[0], starts=[axis], ends=[axis + 1], decrease_axis=[0])
            for axis, name in [(2, "h"), (3, "w")]
        ),
        op("elementwise_mul", "X=h Y=w", "Out=cells"),
        op("fill_constant", "", "Out=rest", shape=[1], dtype=2, value=-1.0),
        op("reshape2", "X=x ShapeTensor=rest,cells", "Out=y"),
    ]
    program = opdef.load(write_graph(path, graph, {"x": meta(-1, 3, -1, -1)}, ["y"]))
    assert [one.type for one in program.ops] == ["reshape"]
    assert str(program.var("y").meta) == "float32[3*N, H*W]"


def test_feeds_and_fetches_go_by_their_column(path):
    write_graph(path, [op("elementwise_sub", "X=a Y=b", "Out=c")], {"a": meta(), "b": meta()}, ["c", "a"])
    graph = parse_graph(path.read_bytes())
    *feeds, difference, first, second = graph.blocks[0]
    graph.blocks[0] = [*feeds[::-1], difference, second, first]
    path.write_bytes(serialize_graph(graph))
    program = opdef.load(path)
    assert (program.feed_names, program.fetch_names) == (["a", "b"], ["c", "a"])


def test_a_variable_that_is_written_again_names_its_last_value(path):
    graph = [op("scale", "X=x", "Out=y", bias=1.0), op("assign", "X=y", "Out=z"), op("square", "X=y", "Out=y")]
    write_graph(path, [*graph, op("scale", "X=x", "Out=x", scale=5.0)], {"x": meta()}, ["y", "z", "x"])
    assert run_here(path, {"x": 2}) == [9, 3, 10]
    assert opdef.load(path).fetch_names[:2] == ["y", "z"]


def test_a_wrong_declaration_is_one_warning_and_the_model_runs(path):
    graph = [op("relu", "X=x", "Out=y"), op("square", "X=y", "Out=z")]
    write_graph(path, graph, {"x": meta(2)}, ["z"], declared=dict.fromkeys("yz", meta(-1, 2, dtype="int64")))
    assert messages(path, "warning") == ["'y' is declared as int64[-1, 2], but it is float32[2]"]
    np.testing.assert_array_equal(run_here(path, {"x": [-1, 3]}), [[0, 9]])


def test_everything_unsupported_is_listed_at_once_with_counts(path):
    graph = [
        op("sequence_pool", "Input=x", "Out=a"),
        op("relu", "X=a", "Out=b"),
        op("sequence_pool", "Input=b", "Out=c"),
        op("pool2d", "X=c", "Out=d", pooling_type="max", ksize=[2, 2], data_format="NHWC"),
        op("conv2d", "Input=x Filter=x ResidualData=x", "Output=e", fuse_relu=True, use_mkldnn=True, Scale_in=1.0),
        op("dropout", "X=x", "Out=f", is_test=False),
        op("relu", "X=x", "Out=g", novelty=1),
        op("recurrent", "X=x", "Out=h", sub_block=1),
        op("layer_norm", "X=x", "Y=i Mean=mean"),
        op("relu", "X=mean", "Out=j"),
        op("relu", "X=nothing", "Out=k"),
    ]
    write_graph(path, graph, {"x": meta(1, 1, 2, 2)}, ["d"])
    assert messages(path, "error") == [
        "op 'sequence_pool' is not supported (2 ops)",
        "pool2d: attr data_format='NHWC' is not supported (1 op)",
        "conv2d: input ResidualData is not supported (1 op)",
        "conv2d: attr fuse_relu=True is not supported (1 op)",
        "dropout: attr is_test=False is not supported (1 op)",
        "relu: attr novelty=1 is not supported (1 op)",
        "control flow 'recurrent' is not supported (1 op)",
        "relu: it reads output Mean of layer_norm, which is not supported (1 op)",
        "relu: it reads 'nothing', which no earlier op writes (1 op)",
    ]
    with pytest.raises(opdef.UnimplementedError, match="there are 9 problems"):
        opdef.load(path)


def test_a_size_may_depend_on_a_feeds_values_but_an_axis_may_not(path):
    feeds = {"x": meta(4), "size": meta(2, dtype="int32")}
    write_graph(path, [op("reshape2", "X=x Shape=size", "Out=y", shape=[4, 1])], feeds, ["y"])
    shapes = [run_here(path, {"x": np.ones(4, "float32"), "size": size})[0].shape for size in ([-1, 2], [0, 1])]
    assert shapes == [(2, 2), (4, 1)]
    write_graph(path, [op("unsqueeze2", "X=x AxesTensor=size", "Out=y")], feeds, ["y"])
    assert "depends on the values of a tensor" in messages(path, "error")[0]


def test_a_padding_that_the_dtype_cannot_hold_is_refused(path):
    write_graph(path, [op("diag_v2", "X=x", "Out=y", padding_value=np.nan)], {"x": meta(2, dtype="int64")}, ["y"])
    assert "diag_v2: its attrs do not fit" in messages(path, "error")[0]


def test_a_feed_that_is_too_small_names_the_op_in_the_file():
    with pytest.raises(opdef.InvalidArgumentError, match=r"(?s)does not fit.*small.pdmodel, blocks\[0\].ops\[6\]"):
        run_here(SMALL, {"image": np.zeros((1, 3, 2, 2), "float32")})


def test_the_gradient_of_an_output_matches_finite_differences():
    program, executor, image = opdef.load(SMALL), opdef.Executor(), SMALL_FEED["image"][:1, :, :7, :7].copy()
    score = program.var("linear_0.tmp_1")[0, 1]
    (gradient,) = executor.run(program, {"image": image}, opdef.gradients(score, [program.var("image")]))
    expected = finite_difference(lambda x: executor.run(program, {"image": x}, score)[0], image, step=2e-3)
    np.testing.assert_allclose(gradient, expected, atol=0.01 * abs(expected).max())


def test_fine_tuning_changes_all_weights_but_the_statistics(path, run_file):
    program, executor = opdef.load(SMALL), opdef.Executor()
    loss = -ops.log(program.var(program.fetch_names[0])[:, 2])
    step = opdef.optim.Adam(0.1).minimize(ops.mean(loss))
    for _ in range(3):
        executor.run(program, SMALL_FEED, [step])
    opdef.save(program, path, scope=executor.scope)
    before, after = opdef.Executor(), opdef.Executor()
    (old,), (new,) = before.run(opdef.load(SMALL), SMALL_FEED), after.run(opdef.load(path), SMALL_FEED)
    kept = {name for name, value in before.scope.items() if (value == after.scope[name]).all()}
    assert kept == {"batch_norm2d_0.w_1", "batch_norm2d_0.w_2"}
    assert (new[:, 2] > old[:, 2] + 0.1).all()
    np.testing.assert_allclose(run_file(path, SMALL_FEED)[0], executor.run(program, SMALL_FEED)[0], rtol=1e-5)
