"""Whatever is done to a model's files, only opdef's own errors come out."""

import contextlib
import itertools
import json
import random
import zipfile

import numpy as np
import pytest

import opdef
from opdef.files.programs import read
from opdef.graph.drawing import to_dot
from opdef.interop.paddle.graph import parse_graph, serialize_graph
from opdef.interop.paddle.pir_names import ROWS
from opdef.interop.paddle.table import READINGS
from tests.interop.paddle.cases import CASES
from tests.interop.paddle.legacy import SMALL, arrays, meta
from tests.interop.paddle.record import SMALL_FEED, TRANSLATED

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
    ops, names = chance.choice(graph.blocks), [*graph.declared, *WORDS]
    for op in itertools.chain(*graph.blocks):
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
    for op in itertools.chain(*graph.blocks):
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


def with_other_json(data, chance):
    """A Paddle 3 graph that is still JSON."""
    document, places = json.loads(data), []

    def survey(holder):
        for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            # Most of a file is hints, which nothing reads.
            if key not in ("OA", "DA", "QA"):
                places.append((holder, key))
                if isinstance(value, dict | list):
                    survey(value)

    survey(document)
    for holder, key in chance.sample(places, chance.randint(1, 2)):
        kind, others = type(holder[key]), [one[at] for one, at in chance.sample(places, min(len(places), 60))]
        odd = [
            *LONGS,
            10**400,
            *FLOATS,
            *WORDS,
            None,
            True,
            [],
            {},
            *(f"1.{name}" for name in chance.sample([*ROWS], 9)),
        ]
        choices = chance.choice([others, odd])
        alike = [one for one in choices if type(one) is kind] if chance.random() < 0.85 else []
        holder[key] = json.loads(json.dumps(chance.choice(alike or choices)))
    return json.dumps(document).encode()


def use(graph, feed):
    """Load, run and save the model, as far as it gets. Returns whether it loads."""
    program, problems = read(graph)
    if any(problem.severity == "error" for problem in problems):
        assert program is None or to_dot(program)
        return False
    # A damaged loop may never end.
    if all(op.type != "while_loop" for block in program.blocks for op in block.ops):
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


def fuzz_json_once(seed, folder, translated):
    chance = random.Random(seed)
    while f"{(case := chance.choice(CASES)).name}.json" not in translated.namelist():
        pass
    graph, damage = case.write(folder).with_suffix(".json"), chance.choice([with_other_bytes] + [with_other_json] * 7)
    graph.write_bytes(damage(translated.read(graph.name), chance))
    return use(graph, case.feed)


def fuzz_blocks_once(seed, folder, networks):
    chance = random.Random(seed)
    release, name, damage = chance.choice(
        [("2.6.2", "model.pdmodel", with_other_meaning), ("3.3.1", "model.json", with_other_json)]
    )
    source = networks / release / chance.choice(["loops", "branches", "exits", "carries"])
    (folder / name).write_bytes(damage((source / name).read_bytes(), chance))
    return use(folder / name, arrays(source / "feed0.npz"))


def test_damaged_graphs_of_paddle_3(tmp_path):
    with zipfile.ZipFile(TRANSLATED) as translated:
        assert 5 < sum(fuzz_json_once(seed, tmp_path, translated) for seed in range(60)) < 55


def test_damaged_loops_and_branches(networks, tmp_path):
    assert 1 < sum(fuzz_blocks_once(seed, tmp_path, networks) for seed in range(20)) < 19
