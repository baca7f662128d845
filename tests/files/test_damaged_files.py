"""Seeded damage to program files and tensor files. Only opdef's own errors may come out."""

import contextlib
import hashlib
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import opdef
from opdef.graph.drawing import to_dot

SAMPLES = Path(__file__).parents[1] / "graph" / "format_1"
ODD_VALUES = [
    *(None, True, 0, -1, -7, 3, 1.5, 1e308, 2**63, 10**400, float("nan")),
    *("", ".", "..", "\0", "\ud800", "a\nb", "x" * 3000, "B", "N // 0", "-N", "::0", "int8", "complex64", "result"),
    *([], [[]], [None], [-1, -1], [2**62, 2**62], ["B", 0], [1] * 65, [[1], 2], ["..."] * 2),
    *({}, {"": ""}, {"$float": "nan"}, {"$float": []}, {"$complex": [1, 10**400]}, {"$complex": 1}),
]


def places(value):
    """Each container in a document, with each of its keys."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def with_damaged_structure(text, draw):
    document = json.loads(text)
    for _ in range(draw.randint(1, 2)):
        (container, key), (other, other_key) = draw.choices(list(places(document)), k=2)
        kin = [one[key] for one, its_key in places(document) if its_key == key and type(one) is type(container)]
        value = json.loads(json.dumps(draw.choice([draw.choice(ODD_VALUES), draw.choice(kin), other[other_key]])))
        action = draw.choice(["replace", "replace", "replace", "remove", "add"])
        if action == "remove":
            del container[key]
        elif action == "replace":
            container[key] = value
        elif isinstance(container, list):
            container.insert(key, value)
        else:
            container[str(other_key)] = value
    return json.dumps(document, indent=draw.choice([None, None, 1])).encode()


def with_damaged_bytes(data, draw):
    start = draw.randrange(len(data))
    inserted = draw.choice(
        [b"", draw.randbytes(draw.randint(1, 4)), b"\xff" * 4, draw.choice(b'[]{}",:\\9\n').to_bytes()]
    )
    return data[:start] + inserted + data[start + draw.choice([len(inserted), len(inserted), 0, 9, len(data)]) :]


def is_valid(path):
    """A file is either refused with reasons, or loads as a program that can be shown and saved again."""
    if any(problem.severity == "error" and str(problem) for problem in opdef.validate(path)):
        with pytest.raises(opdef.OpdefError):
            opdef.load(path)
        return False
    program = opdef.load(path)
    assert to_dot(program).encode()
    opdef.save(program, path.with_name("again.json"))
    assert sorted(str(opdef.load(path.with_name("again.json"))).splitlines()) == sorted(str(program).splitlines())
    feeds = map(program.var, program.feed_names)
    with contextlib.suppress(opdef.OpdefError), np.errstate(all="ignore"):
        feed = {x: np.ones([dim if dim in range(9) else 2 for dim in x.shape[:6]], x.dtype) for x in feeds}
        opdef.Executor(optimize=False).explain(program, feed)
    return True


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(SAMPLES, tmp_path / "samples"))


@pytest.mark.parametrize("name", ["typed", "gradient", "training", "dtypes"])
def test_damaged_documents(folder, name):
    draw, path = random.Random(name), folder / f"{name}.json"
    original, verdicts = path.read_bytes(), set()
    for damage in [with_damaged_structure] * 50 + [with_damaged_bytes] * 20:
        path.write_bytes(damage(original, draw))
        verdicts.add(is_valid(path))
    assert verdicts == {True, False}


def test_damaged_tensor_files_with_a_right_checksum(folder):
    draw, path = random.Random(0), folder / "training.json"
    document = json.loads(path.read_bytes())
    archive = folder / document["tensors"]["file"]
    original, verdicts = archive.read_bytes(), set()
    for _ in range(60):
        archive.write_bytes(damaged := with_damaged_bytes(original, draw))
        document["tensors"]["sha256"] = hashlib.sha256(damaged).hexdigest()
        path.write_text(json.dumps(document))
        verdicts.add(is_valid(path))
    assert verdicts == {True, False}
