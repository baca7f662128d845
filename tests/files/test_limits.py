"""Input past a limit of docs/limits.md is refused quickly, and costs little memory."""

import hashlib
import io
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.core import limits
from opdef.graph.drawing import render
from opdef.runtime.executor import PLAN_CACHE_SIZE
from opdef.runtime.phased_plan import PLANS_PER_PHASE
from opdef.transforms.function import CACHE_SIZE
from tests.helpers import script

ROOT = Path(__file__).parents[2]
HEADER = '{"format": "opdef", "version": 1, "blocks": [{'
CAPPED = """
import json, resource, sys
import opdef

opdef.validate("examples/spread.json")
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**28,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
with opdef.flags(memory_limit=2**26):
    print(json.dumps([[problem.message for problem in opdef.validate(path)[-2:]] for path in sys.argv[1:]]))
"""


def with_shape(*dims):
    return f'{HEADER}"vars": [{{"name": "x", "shape": {json.dumps(dims)}}}]}}]}}'


def with_tensor(folder, name, elements, held, compression=zipfile.ZIP_STORED, indexed_size=None):
    """A program whose tensor's header claims `elements` bytes, when `held` follow."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (elements,)})
    with zipfile.ZipFile(path := folder / f"{name}.npz", "w", compression, compresslevel=1) as archive:
        archive.writestr("w.npy", header.getvalue() + bytes(held))
        archive.filelist[0].file_size = indexed_size or archive.filelist[0].file_size
    tensors = json.dumps({"file": path.name, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()})
    return f'{HEADER}"vars": [{{"name": "w", "tensor": "w"}}]}}], "tensors": {tensors}}}'


def node(reads, writes):
    return {"type": "concat", "inputs": {"X": reads}, "outputs": {"Out": writes}}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_files_past_a_limit_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    names = [f"n{index}" for index in range(300)]
    knot = [node([f"v{index + 1}" if index < 9999 else "v0", f"v{index // 2}"], f"v{index}") for index in range(10000)]
    split = json.dumps({"type": "split", "inputs": {"X": "x"}, "attrs": {"indices_or_sections": 10**12}})
    cases = {
        "at most 536,870,912 bytes": "",
        "at most 1,000,000 ops": HEADER + '"ops": [' + '{"type": "abs"},' * limits.MAX_OPS + '{"type": "abs"}]}]}',
        "at most 20,000,000 lists and objects": "[" + "[]," * limits.MAX_JSON_CONTAINERS + "0]",
        "nested more than 64 levels": HEADER + '"vars": [{"value": ' + "[" * 100_000,
        "stopped after 10,000 errors": HEADER + '"ops": [' + "0," * 100_000 + "0]}]}",
        "sections must be from 1 to 65536": f'{HEADER}"vars": [{{"name": "x", "shape": [0]}}], "ops": [{split}]}}]}}',
        "at most 64 dims": with_shape(*[1] * 100_000),
        "at most 2**63 - 1": with_shape(2**63),
        "at most 2**256": with_shape("N*" + "9" * 900),
        "at most 1,000 characters": with_shape("N" + " + 1" * 1_000_000),
        "1,000 characters long": with_shape("N" + "%M%K" * 200),
        "at most 16 levels": with_shape("N" + "//M" * 17),
        "16 levels deep": with_shape("-" * 999 + "1"),
        "at most 256 terms": with_shape("*".join(f"({name}+1)" for name in names[:100])),
        "at most 64 arguments": with_shape(f"max({','.join(names[:65])})"),
        "claims 1,000,000,000,000 bytes, but only 8 follow": with_tensor(tmp_path, "header", 10**12, 8),
        "its index claims more bytes": with_tensor(tmp_path, "index", 10**9, 8, indexed_size=2 * 10**9),
        "memory_limit is 67,108,864": with_tensor(tmp_path, "packed", 2**26 + 1, 2**26 + 1, zipfile.ZIP_DEFLATED),
        "is not a number": HEADER
        + f'"vars": [{{"name": "c", "value": {json.dumps([0] * 10**5 + ["x" * 10**5])}}}]}}]}}',
        "there is a cycle": f'{HEADER}"ops": {json.dumps(knot)}}}]}}',
    }
    paths = [tmp_path / f"{index}.json" for index in range(len(cases))]
    for path, text in zip(paths, cases.values(), strict=True):
        path.write_text(text)
    os.truncate(paths[0], limits.MAX_FILE_BYTES + 1)
    result = subprocess.run(
        [sys.executable, "-c", CAPPED, *paths], cwd=ROOT, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    for expected, messages in zip(cases, json.loads(result.stdout), strict=True):
        assert expected in messages[-1]
        assert len(messages) == 1 + expected.startswith("stopped")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_functions_past_a_limit_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    cases = {
        "recursive(x)": "at most 16 levels",
        "nested(x, 17)": "at most 16 levels",
        "Holds.call(x, holds_itself)": "at most 16 levels",
        "opdef.scan(lambda c, _: (c + 1, None), x, length=2**63)": "at most 2**63 - 1",
        "opdef.scan(lambda c, _: (c + 1, c), x, length=10**12)": "memory_limit",
        "opdef.while_loop(lambda c: c < 2, lambda c: np.sort(opdef.ops.arange(10**12) * c)[0], x)": "memory_limit",
        "opdef.scan(lambda c, n: (np.sort(np.repeat(c, n))[0], None), x, n[::-1])": "memory_limit",
        "np.repeat(n, n)": "memory_limit",
        "np.repeat(n, n * 0 + 2**62)": "memory_limit",
        "np.bincount(n)": "memory_limit",
        "np.nonzero(np.broadcast_to(x, (10**6, 10**6)))": "memory_limit",
        "np.array_split(n, 10**9)": "from 1 to 65536",
        "np.unstack(np.broadcast_to(x, 10**7))": "at most 1,000,000 ops",
    }
    source = f"""
import resource
import numpy as np
import opdef

class Holds(opdef.OpMaker, type="holds"):
    X = opdef.Input("")
    body = opdef.Body()
    Out = opdef.Output("")

def holds_itself(x):
    return Holds.call(x, holds_itself)

def recursive(x):
    return opdef.cond(x < 2, lambda: x, lambda: recursive(x - 1) + recursive(x - 2))

def nested(x, depth):
    return opdef.scan(lambda c, _: (nested(c + x, depth - 1), None), 0.0, length=1)[0] if depth else x

opdef.function(np.sin)(1.0)
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for case, expected in {cases}.items():
    try:
        with opdef.flags(memory_limit=2**26, num_threads=1):
            opdef.function(eval("lambda x, n: " + case))(1.0, np.array([10**12, 1, 1, 1]))
    except opdef.ResourceExhaustedError as error:
        assert expected in str(error), error
    else:
        raise AssertionError(case)
"""
    assert script(source, tmp_path) == []


def test_the_number_of_ops_is_limited_however_they_come(monkeypatch, typed):
    monkeypatch.setattr(limits, "MAX_OPS", 3)
    with opdef.program_guard(opdef.Program()) as program:
        x = opdef.data("x", [2])
        y = ops.sin(ops.sin(x))
        with pytest.raises(opdef.ResourceExhaustedError, match="at most 3 ops"):
            opdef.gradients(y, [x])
        ops.sin(y)
        with pytest.raises(opdef.ResourceExhaustedError, match="at most 3 ops"):
            ops.sin(y)
    assert len(program.ops) == 3
    nodes = [{"inputs": {"X": "x"}, "type": "sin"}] * 4
    assert len(opdef.load(typed([{"name": "x", "shape": []}], nodes[:3])).ops) == 3
    with pytest.raises(opdef.ResourceExhaustedError, match="at most 3 ops"):
        opdef.load(typed([{"name": "x", "shape": []}], nodes))


def test_what_could_not_be_loaded_is_not_saved(monkeypatch, tmp_path):
    with opdef.program_guard(opdef.Program()) as program:
        opdef.parameter("w" * 1000, [1.0, 2.0])
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    with pytest.raises(opdef.ResourceExhaustedError, match="at most 1,000 bytes"):
        opdef.save(program, tmp_path / "large.json")
    assert list(tmp_path.iterdir()) == []


def test_a_program_too_large_to_lay_out_is_not_drawn(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DRAWN_OPS", 3)
    with pytest.raises(opdef.ResourceExhaustedError, match=r"at most 3 ops; a \.dot file has no limit"):
        render(opdef.load(ROOT / "examples/spread.json"), "svg")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_rather_than_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe.json")
    with pytest.raises(opdef.InvalidArgumentError, match="not an ordinary file"):
        opdef.load(tmp_path / "pipe.json")


def test_the_table_states_every_limit():
    table = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    spelled = {"MAX_FILE_BYTES": f"{limits.MAX_FILE_BYTES / 2**20:g} MiB", "MAX_SIZE": "2⁶³ − 1"}
    for name, value in vars(limits).items():
        assert not name.startswith("MAX_") or f"| {spelled.get(name, f'{value:,}')} " in table, name
    caches = re.findall(r"^\| (?:Traces|Plans) .*? \| (\d+) \|", table, re.MULTILINE)
    assert list(map(int, caches)) == [CACHE_SIZE, PLAN_CACHE_SIZE, PLANS_PER_PHASE]
