"""Whatever is done to a model's files, only opdef's own errors come out."""

import contextlib
import random

import numpy as np
import pytest

import opdef
from opdef.interop.paddle.graph import parse_graph, serialize_graph
from opdef.interop.paddle.table import READINGS
from tests.interop.paddle.cases import CASES
from tests.interop.paddle.legacy import SMALL, meta
from tests.interop.paddle.record import SMALL_FEED

INTEGERS = [0, 1, -1, 2, -2, 3, 5, 7, 64, 65, -100, 2**31 - 1, -(2**31)]
LONGS = [*INTEGERS, 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 3.0, 1e-30, 1e30, np.inf, -np.inf, np.nan]
WORDS = ["", "SAME", "NHWC", "avg", "nan", "1e999", "9" * 5000, "²", "ij,jk", "...", "../x", "a\0b", "\x1b[31m", "feed"]
DTYPES = ["bool", "uint8", "int32", "int64", "float16", "float32", "float64", "complex64"]


def any_value(chance, like=None):
    length = chance.choice([0, 1, 2, 3, 4, 6, 70, len(like) if isinstance(like, tuple) else 2])
    makers = {
        int: lambda: np.int64(chance.choice(LONGS)),
        float: lambda: chance.choice(FLOATS),
        bool: lambda: chance.random() < 0.5,
        str: lambda: chance.choice(WORDS),
        tuple: lambda: np.array(chance.choices(LONGS, k=length), "int64"),
        list: lambda: np.array(chance.choices(FLOATS, k=length), "float32"),
    }
    if isinstance(like, tuple) and like and chance.random() < 0.6:
        changed = np.array(like)
        changed[chance.randrange(len(like))] = chance.choice(LONGS if changed.dtype == int else FLOATS)
        return changed
    return makers[type(like) if type(like) in makers and chance.random() < 0.8 else chance.choice(list(makers))]()


def with_other_meaning(data, chance):
    """A graph that is still well formed as a message."""
    graph = parse_graph(data)
    ops, names = graph.blocks[0], [*graph.declared, *WORDS]
    for op in ops:
        op.attrs = {name: value for name, value in op.attrs.items() if not isinstance(value, tuple) or value}
    for _ in range(chance.randint(1, 3)):
        op = chance.choice(ops if chance.random() < 0.15 else [op for op in ops if op.type in READINGS] or ops)
        reading = READINGS.get(op.type, READINGS["scale"])
        match chance.randrange(10):
            case 0:
                slots, known = chance.choice([(op.inputs, reading.inputs), (op.outputs, reading.outputs)])
                slots[chance.choice([*slots, *known, "X"])] = chance.choices(names, k=chance.choice([0, 1, 1, 1, 2]))
            case 1:
                op.type = chance.choice([*READINGS, "feed", "fetch", *WORDS])
            case 2:
                ops.insert(chance.randrange(len(ops)), chance.choice(ops))
            case 3 | 4 | 5:
                name = chance.choice(list(graph.declared))
                shape, dtype = graph.declared[name]
                dims = [chance.choice(LONGS) if chance.random() < 0.3 else dim for dim in shape]
                dims = chance.choice([dims, dims, dims, dims[1:], [1, *dims], [], [1] * 70])
                graph.declared[name] = meta(*dims, dtype=chance.choice([dtype] * 12 + DTYPES))
            case _:
                name = chance.choice([*op.attrs, *reading.attrs, "col"])
                op.attrs[name] = any_value(chance, op.attrs.get(name))
    for op in ops:
        op.attrs = {name: writable(value) for name, value in op.attrs.items()}
    return serialize_graph(graph)


def writable(value):
    if isinstance(value, tuple):
        return np.array(value) if np.array(value).dtype.kind in "if" else ""
    return np.int64(value) if type(value) is int else value


def with_other_bytes(data, chance, within=None):
    damaged = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at, length = chance.randrange(min(len(damaged), within or len(damaged)) + 1), chance.choice([1, 1, 1, 4, 8])
        new = chance.choice([chance.randbytes(length), bytes(length), b"\xff" * length, bytes([chance.randrange(32)])])
        damaged[at : at + chance.choice([len(new)] * 6 + [0, len(damaged)])] = new
    return damaged


def use(graph, feed):
    """Load, run and save the model, as far as it gets. Returns whether it loads."""
    if any(problem.severity == "error" for problem in opdef.validate(graph)):
        return False
    program = opdef.load(graph)
    with contextlib.suppress(opdef.OpdefError), opdef.flags(memory_limit=2**24):
        opdef.Executor(optimize=False).run(program, {name: feed.get(name, 0) for name in program.feed_names})
    with contextlib.suppress(opdef.OpdefError):
        opdef.save(program, graph.with_name("again.pdmodel"))
    return True


def fuzz_once(seed, folder):
    chance = random.Random(seed)
    if seed % 8:
        case = chance.choice(CASES)
        graph, feed = case.write(folder, symbolic=chance.random() < 0.3), case.feed
    else:
        graph, feed = folder / SMALL.name, SMALL_FEED
        for suffix in (".pdmodel", ".pdiparams"):
            graph.with_suffix(suffix).write_bytes(SMALL.with_suffix(suffix).read_bytes())
    weights = graph.with_suffix(".pdiparams")
    if weights.exists() and chance.random() < 0.4:
        weights.write_bytes(with_other_bytes(weights.read_bytes(), chance, chance.choice([None, 40])))
    else:
        graph.write_bytes(chance.choice([with_other_bytes] + [with_other_meaning] * 4)(graph.read_bytes(), chance))
    return use(graph, feed)


@pytest.mark.parametrize("first", range(0, 800, 200))
def test_damaged_models(first, tmp_path):
    loaded = 0
    for seed in range(first, first + 200):
        (folder := tmp_path / str(seed)).mkdir()
        loaded += fuzz_once(seed, folder)
    # Damage that is always refused at the door, or never, would test little.
    assert 20 < loaded < 180
