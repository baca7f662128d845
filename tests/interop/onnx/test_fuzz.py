"""Whatever is done to a model, only opdef's own errors come out. OPDEF_TEST_RANDOM_PROGRAMS scales the number tried."""

import contextlib
import os
import random

import numpy as np
import onnx
from onnx import helper

import opdef
from opdef.interop.onnx import table  # noqa: F401
from opdef.interop.onnx.rules import READINGS
from tests.interop.onnx.models import arrays, node_cases, write
from tests.interop.paddle.test_fuzz import FLOATS, LONGS, WORDS, with_other_bytes

MODELS = 10 * int(os.environ.get("OPDEF_TEST_RANDOM_PROGRAMS", 60))


def any_value(chance):
    count = chance.choice([1, 1, 2, 3, 4, 8, 70])
    numbers, floats = chance.choices(LONGS, k=count), chance.choices(FLOATS, k=count)
    tensor = onnx.numpy_helper.from_array(np.array(chance.choice([numbers, floats, numbers[0]])))
    return chance.choice([numbers[0], numbers[0], numbers, numbers, floats[0], floats, chance.choice(WORDS), tensor])


def change_meaning(model, feed, chance):
    graph = model.graph
    node = chance.choice(graph.node)
    while (inner := [attr.g for attr in node.attribute if attr.g.node]) and chance.random() < 0.5:
        node = chance.choice(chance.choice(inner).node)
    declared = chance.choice(graph.input or graph.output)
    kind = declared.type.tensor_type
    match chance.randrange(12):
        case 0:
            names = chance.choice([node.input, node.output])
            names[:] = chance.choices([*node.input, *node.output, "", "x"], k=chance.randrange(len(names) + 2))
        case 1:
            node.op_type = chance.choice([*READINGS, *WORDS])
        case 2:
            model.opset_import[0].version = chance.randrange(-1, 32)
        case 3:
            kind.elem_type = chance.choice([1, 2, 6, 7, 9, 10, 11, 14, 16, 99])
        case 4 | 5:
            sizes = [chance.choice(LONGS) if chance.random() < 0.3 else dim.dim_value for dim in kind.shape.dim]
            kind.shape.ClearField("dim")
            for size in chance.choice([sizes, sizes, sizes[1:], [1, *sizes], [], [1] * 70]):
                kind.shape.dim.add(dim_value=size)
        case 6 | 7 | 8 if declared.name in feed and np.size(feed[declared.name]):
            stored = np.array(feed[declared.name])
            if stored.dtype.kind in "if":
                new = np.array(chance.choice(LONGS if stored.dtype.kind == "i" else FLOATS))
                with np.errstate(all="ignore"):
                    stored.flat[chance.randrange(stored.size)] = new.astype(stored.dtype)
            graph.initializer.append(onnx.numpy_helper.from_array(stored, declared.name))
        case _:
            known = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else {}
            node.attribute.append(helper.make_attribute(chance.choice([*known, "axis"]), any_value(chance)))


def fuzz_once(seed, folder):
    """Load, run and save a damaged model, as far as it gets. Returns whether it loads."""
    chance = random.Random(seed)
    case = chance.choice(node_cases())
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    given = zip((one.name for one in model.graph.input), arrays(case.data_sets[0][0]), strict=False)
    feed = {name: x for name, x in given if isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf"}
    for _ in range(seed % 4):
        change_meaning(model, feed, chance)
    path = write(model, folder)
    if not seed % 4:
        path.write_bytes(with_other_bytes(path.read_bytes(), chance))
    try:
        program = opdef.load(path)
    except opdef.OpdefError:
        return False
    with contextlib.suppress(opdef.OpdefError), opdef.flags(memory_limit=2**24):
        opdef.Executor(optimize=False).run(program, {name: feed.get(name, 0) for name in program.feed_names})
    with contextlib.suppress(opdef.OpdefError):
        opdef.save(program, folder / "again.onnx")
    return True


def test_damaged_models(tmp_path):
    loaded = sum(fuzz_once(seed, tmp_path) for seed in range(MODELS))
    # Damage that is always refused at the door, or never, would test little.
    assert 0.1 < loaded / MODELS < 0.9
