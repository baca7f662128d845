"""Finding a model's files, and refusing those that are damaged or not its own."""

import pickle
import shutil
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import opdef
from tests.interop.paddle.calls import RESULTS
from tests.interop.paddle.legacy import SMALL, assert_agree, meta, op, run_here, write_graph, write_weights
from tests.interop.paddle.record import SMALL_FEED

# Their order in a file is that of plain strings: w10 comes first.
W10, W2 = np.array([1, 2], "float32"), np.array([10, 20], "float32")
OPS = [op("elementwise_mul", "X=x Y=w2", "Out=scaled"), op("elementwise_add", "X=scaled Y=w10", "Out=y")]
HEADER = bytes(16) + b"\x04\0\0\0\x08\x05\x10\x02"


def affine(path):
    declared = dict.fromkeys(["scaled", "y"], meta(2))
    return write_graph(path, OPS, {"x": meta(2)}, ["y"], {"w2": W2, "w10": W10}, declared)


def refusal(path, kind=opdef.InvalidArgumentError):
    with pytest.raises(kind) as caught:
        opdef.load(path)
    return str(caught.value)


def test_a_model_that_paddle_exported():
    with np.load(RESULTS) as results:
        assert_agree(run_here(SMALL, SMALL_FEED), [results["small.0"]], 1e-6)
    assert opdef.validate(SMALL) == []


def test_its_weights_are_written_as_paddle_wrote_them(tmp_path):
    opdef.save(opdef.load(SMALL), tmp_path / "m.pdmodel")
    assert (tmp_path / "m.pdiparams").read_bytes() == SMALL.with_suffix(".pdiparams").read_bytes()


@pytest.mark.parametrize(
    ("graph", "weights"),
    [
        ("m.pdmodel", "m.pdiparams"),
        ("m.pdmodel", "other.pdiparams"),
        ("M.PDMODEL", "M.pdiparams"),
        ("__model__", "__params__"),
        ("model", "params"),
        ("__model__", None),
    ],
)
def test_every_layout_by_file_and_by_folder(graph, weights, tmp_path):
    affine(tmp_path / graph)
    records = {"w10": HEADER + W10.tobytes(), "w2": HEADER + W2.tobytes()}
    for name, data in ({weights: b"".join(records.values())} if weights else records).items():
        (tmp_path / name).write_bytes(data)
    for path in (tmp_path, tmp_path / graph):
        np.testing.assert_array_equal(run_here(path, {"x": [3, 4]}), [[31, 82]])


def test_a_record_may_have_sequence_offsets_and_another_dtype(tmp_path):
    graph = write_graph(tmp_path / "m.pdmodel", [], {}, ["w"], {"w": W2})
    offsets = struct.pack("<IQQ3Q", 0, 1, 24, 0, 1, 2)
    (tmp_path / "w").write_bytes(offsets + bytes(4) + b"\x04\0\0\0\x08\x15\x10\x02" + b"\x07\xff")
    assert_agree(run_here(graph, {}), [np.array([7, -1], "int8")], 0)
    assert [one.message for one in opdef.validate(graph)] == ["'w' is declared as float32[2], but it is int8[2]"]


def test_a_graph_without_weights_opens_and_runs_once_it_has_them(tmp_path):
    program, executor = opdef.load(affine(tmp_path / "m.pdmodel")), opdef.Executor()
    with pytest.raises(opdef.PreconditionNotMetError, match="loaded without weights"):
        executor.run(program, {"x": [3, 4]})
    executor.scope.update(w2=W2, w10=W10)
    np.testing.assert_array_equal(executor.run(program, {"x": [3, 4]}), [[31, 82]])


def test_the_weights_of_another_graph_in_the_folder_are_not_taken(tmp_path):
    for suffix in (".pdmodel", ".pdiparams"):
        shutil.copy(SMALL.with_suffix(suffix), tmp_path)
    assert opdef.validate(affine(tmp_path / "m.pdmodel")) == []
    assert "several graphs; name one of m.pdmodel, small.pdmodel" in refusal(tmp_path)
    for name in "ab":
        write_weights(tmp_path / f"{name}.pdiparams", W10, W2)
    assert "a.pdiparams or b.pdiparams; rename the right one to m.pdiparams" in refusal(tmp_path / "m.pdmodel")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([W10], "m.pdiparams is truncated, or holds the weights of a smaller model: it ends at 'w2' (tensor 2 of 2)"),
        ([W10, W2, W2], "m.pdiparams holds the weights of another model: 32 bytes follow"),
        ([W10, W2[:, None]], "another model: 'w2' (tensor 2 of 2) has shape [2] in the graph, but [2, 1] here"),
    ],
)
def test_weights_of_another_model(arrays, message, tmp_path):
    write_weights(tmp_path / "m.pdiparams", *arrays)
    assert message in refusal(affine(tmp_path / "m.pdmodel"))


def test_a_missing_weight_file_is_named(tmp_path):
    write_weights(tmp_path / "w2", W2)
    assert "these have no file: 'w10'" in refusal(affine(tmp_path / "__model__"), opdef.NotFoundError)


@pytest.mark.parametrize("suffix", [".pdmodel", ".pdiparams"])
def test_truncated_and_foreign_files_are_named(suffix, tmp_path):
    affine(tmp_path / "m.pdmodel")
    write_weights(tmp_path / "m.pdiparams", W10, W2)
    whole = (damaged := tmp_path / f"m{suffix}").read_bytes()
    foreign = [b"version https://git-lfs.github.com/spec/v1\n", b"PK\3\4" + bytes(60), pickle.dumps({"w": 1})]
    # The last six bytes of a graph are its version, which old graphs lack.
    for data in [*(whole[:length] for length in range(len(whole) - 7)), *foreign]:
        damaged.write_bytes(data)
        message = refusal(tmp_path / "m.pdmodel")
        assert damaged.name in message
        assert "truncated" in message or "not a file of Paddle tensors" in message


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def header(*dims, code=5):
    description = bytes([8, code]) + b"".join(b"\x10" + varint(dim % 2**64) for dim in dims)
    return bytes(16) + struct.pack("<I", len(description)) + description


@pytest.mark.parametrize(
    ("rank", "record"),
    [
        (1, header(2**28) + bytes(8)),
        (3, header(2**62, 2**62, 2**62)),
        (3, header(0, 2**62, 2**62)),
        (1, header(-2) + bytes(8)),
        (1, header(2, code=0) + b"\0\2"),
        (1, header(2, code=99) + bytes(8)),
        (1, bytes(16) + struct.pack("<I", 2**31)),
        (1, struct.pack("<IQ", 0, 2**63) + bytes(64)),
        (1, struct.pack("<IQQ", 0, 1, 2**40)),
    ],
)
def test_a_header_that_claims_too_much_costs_no_memory(rank, record, tmp_path):
    graph = write_graph(tmp_path / "m.pdmodel", [], {}, ["w"], {"w": W2}, {"w": meta(*[-1] * rank)})
    (tmp_path / "m.pdiparams").write_bytes(record)
    tracemalloc.start()
    try:
        assert "'w' (tensor 1 of 1)" in refusal(graph)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["../w", "a/../../w", "..\\w", "{outside}/w", "C:w"])
def test_a_tensor_name_may_not_lead_out_of_the_folder(name, tmp_path):
    name, folder = name.format(outside=tmp_path), tmp_path / "model"
    (folder / "a").mkdir(parents=True)
    write_weights(tmp_path / "w", W2)
    write_graph(folder / "__model__", [], {}, [name], {name: W2})
    assert f"the weight {name!r} would be read from outside the model's folder" in refusal(folder)


def test_the_info_file_is_not_unpickled(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    (tmp_path / "m.pdiparams.info").write_bytes(pickle.dumps(Marker()))
    write_weights(tmp_path / "m.pdiparams", W10, W2)
    affine(tmp_path / "m.pdmodel")
    assert opdef.validate(tmp_path) == []
    assert not (tmp_path / "unpickled").exists()


def test_a_graph_is_told_by_its_content(tmp_path):
    affine(tmp_path / "m.json")
    write_weights(tmp_path / "m.pdiparams", W10, W2)
    (tmp_path / "._m.pdmodel").write_bytes(b"\0\5\x16\7")
    for path in (tmp_path, tmp_path / "m.json"):
        np.testing.assert_array_equal(run_here(path, {"x": [3, 4]}), [[31, 82]])


def test_a_name_without_its_extension_gets_a_hint():
    assert "did you mean small.pdmodel?" in refusal(SMALL.with_suffix(""), opdef.NotFoundError)


def test_without_protobuf_the_remedy_is_named():
    script = f"import sys, opdef; sys.modules['google.protobuf'] = None; print(*opdef.validate({str(SMALL)!r}))"
    assert "pip install" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
