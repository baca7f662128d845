"""Rewrites the files that are generated from the op declarations; with --check, fails if one is stale."""

import argparse
import inspect
import os
import re
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import scipy.special  # noqa: F401  (its functions are served once it is imported)

import opdef  # noqa: F401  (registers the built-in ops)
from opdef.core import registry
from opdef.core.functions import function_of, output_annotation
from opdef.core.in_place import twin_of
from opdef.core.plain_functions import plain_functions
from opdef.core.schema import OpSchema
from opdef.files.json_schema import schema_files
from opdef.files.reference import reference_pages
from opdef.interop.onnx import forms, table  # noqa: F401  (they fill the tables in `rules`)
from opdef.interop.onnx import rules as onnx_rules
from opdef.interop.onnx.bodies import schema_with_body
from opdef.interop.onnx.library import onnx
from opdef.interop.paddle import table as paddle_table
from opdef.interop.paddle.pir_names import ROWS as PADDLE_3_ROWS
from opdef.interop.reading import Reading
from opdef.interop.writing import Writing
from opdef.transforms.numpy_api.table import name_of, served_functions

ROOT = Path(__file__).parent.parent
STUB = "opdef/ops/__init__.pyi"
PADDLE_PAGE = "docs/guide/paddle.md"
ONNX_PAGE = "docs/guide/onnx.md"
NUMPY_PAGE = "docs/guide/numpy.md"
OP_PAGES = "docs/reference/ops"
# Every onnx release that opdef takes knows this opset, and newer ones add their ops to later opsets.
LISTED_OPSET = 23
# Their bodies hold random ops and sequences.
UNREADABLE_BODIES = {"Bernoulli", "SequenceMap"}
STUB_HEADER = """\
# Generated from the op declarations by `python tools/generate.py`. Do not edit.
import builtins
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, type_check_only

from numpy.typing import DTypeLike

from opdef.core.dims import DimLike
from opdef.core.operand import Operand, OperandLike
"""


def stub_entry(schema: OpSchema) -> str:
    result_class = ""
    if len(schema.outputs) > 1:
        fields = "".join(f"    {slot.arg}: {output_annotation(slot)}\n" for slot in schema.outputs)
        result_class = f"@type_check_only\nclass {schema.result_type.__name__}(NamedTuple):\n{fields}\n"
    return result_class + function_stub(function_of(schema))


def function_stub(function: Callable[..., Any]) -> str:
    docstring = (function.__doc__ or "").replace("\\", "\\\\")
    body = textwrap.indent(f'"""{docstring}\n"""', "    ")
    # The op `complex` hides the built-in type of that name.
    signature = re.sub(r"(?<=[ \[])complex\b", "builtins.complex", str(inspect.signature(function)))
    return f"def {function.__name__}{signature}:\n{body}\n"


def ops_stub() -> str:
    imports = [f"from {function.__module__} import {name} as {name}" for name, function in plain_functions.items()]
    entries = [stub_entry(schema) for schema in registry.all_ops() if schema.type not in plain_functions]
    twins = [twin_of(schema) for schema in registry.all_ops() if schema.traits.in_place]
    source = "\n".join([STUB_HEADER, *sorted(imports), *entries, *map(function_stub, twins)])
    for command in (["check", "--quiet", "--fix-only", "--select", "F401,I"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--stdin-filename", STUB]
        source = subprocess.run(ruff, input=source, capture_output=True, encoding="utf-8", check=True, cwd=ROOT).stdout
    return source


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def op_table(entries: Mapping[str, tuple[str, str]], heading: str) -> str:
    """`entries` has each op's counterparts and note. Ops that only keep their name share one paragraph."""
    rows: dict[tuple[str, str], list[str]] = {}
    for name, entry in sorted(entries.items()):
        rows.setdefault(entry if entry != (name, "") else ("=", ""), []).append(name)
    same = rows.pop(("=", ""), [])
    plain = [textwrap.fill(f"Under the same name: {quoted(same)}.", 120), ""] if same else []
    lines = [f"| {quoted(names)} | {quoted(other.split())} | {note} |" for (other, note), names in rows.items()]
    return "\n".join([*plain, heading, "| --- | --- | --- |", *lines])


def with_new_end(page: str, heading: str, parts: Iterable[str]) -> str:
    """The page as it is up to `heading`, and `parts` below that."""
    prose = (ROOT / page).read_text(encoding="utf-8").partition(f"{heading}\n")[0]
    notice = "<!-- From here on, `python tools/generate.py` writes this page. -->"
    return prose + "\n\n".join([heading, notice, *parts]) + "\n"


def format_page(
    page: str, op_name: str, readings: Mapping[str, Reading], writings: Mapping[str, Writing], *also_read: str
) -> str:
    read = {name: (one.native, one.note) for name, one in readings.items()}
    written = {name: (one.foreign, one.note) for name, one in writings.items()}
    parts = [
        op_table(read, f"| {op_name} | Becomes | Notes |"),
        *also_read,
        "## Ops that are written",
        "Other ops are written if they are composites of these.",
        op_table(written, "| Op | Mainly as | Notes |"),
    ]
    return with_new_end(page, "## Ops that are read", parts)


def paddle_3_ops() -> str:
    same = sorted(name for name, row in PADDLE_3_ROWS.items() if row.legacy == name)
    renamed = [f"`{name}` as `{row.legacy}`" for name, row in sorted(PADDLE_3_ROWS.items()) if row.legacy != name]
    paragraphs = [
        "An op of Paddle 3's JSON is read as one of the legacy ops above, and so is its in-place form, which ends in "
        f"`_`. These keep their names: {quoted(same)}.",
        f"The others are {', '.join(renamed)}.",
    ]
    return "\n\n".join(textwrap.fill(paragraph, 120) for paragraph in paragraphs)


def onnx_bodies() -> str:
    """Stops at a fixed opset, so that the page is the same with a newer onnx package."""
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    others = standard - onnx_rules.READINGS.keys() - UNREADABLE_BODIES
    names = sorted(name for name in others if schema_with_body(name, "", LISTED_OPSET))
    return textwrap.fill(
        "ONNX defines some ops by a function body, which the `onnx` package ships. opdef reads such an op through its "
        f"body, if it can read the ops inside. Up to opset {LISTED_OPSET}, that adds {quoted(names)}. The ops of later "
        "opsets are read in the same way, as far as your `onnx` package knows them.",
        120,
    )


def numpy_page() -> str:
    by_module: dict[str, list[str]] = {}
    for function in served_functions():
        module, _, name = name_of(function).rpartition(".")
        if module.startswith("numpy.") and module not in ("numpy.linalg", "numpy.fft"):
            module, name = "numpy", f"{module.removeprefix('numpy.')}.{name}"
        # SciPy's ufuncs do not know their module.
        by_module.setdefault(module or "scipy.special", []).append(name)
    lists = [f"**`{module}`**: {', '.join(sorted(names))}." for module, names in sorted(by_module.items())]
    return with_new_end(NUMPY_PAGE, "## Functions that work", (textwrap.fill(one, 120) for one in lists))


def generated_files() -> dict[str, str]:
    ops = registry.all_ops()
    return {
        STUB: ops_stub(),
        PADDLE_PAGE: format_page(
            PADDLE_PAGE, "Paddle op", paddle_table.READINGS, paddle_table.WRITINGS, paddle_3_ops()
        ),
        ONNX_PAGE: format_page(ONNX_PAGE, "ONNX op", onnx_rules.READINGS, onnx_rules.WRITINGS, onnx_bodies()),
        NUMPY_PAGE: numpy_page(),
        **{f"{OP_PAGES}/{name}": text for name, text in reference_pages(ops, plain_functions).items()},
        **{f"schema/{name}": text for name, text in schema_files(ops).items()},
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and exit 1 if a file is stale")
    check = parser.parse_args().check
    os.environ["OPDEF_NO_PLUGINS"] = "1"
    files = generated_files()
    stale = {
        name: text
        for name, text in files.items()
        if not (ROOT / name).exists() or (ROOT / name).read_text(encoding="utf-8") != text
    }
    for name, text in stale.items():
        print(f"{name} is stale: run python tools/generate.py" if check else f"wrote {name}")
        if not check:
            (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
            (ROOT / name).write_text(text, encoding="utf-8", newline="\n")
    present = [*ROOT.glob("schema/**/*.json"), *ROOT.glob(f"{OP_PAGES}/*.md")]
    left_over = {path.relative_to(ROOT).as_posix() for path in present} - files.keys()
    for name in sorted(left_over):
        print(f"{name} is left over: run python tools/generate.py" if check else f"removed {name}")
        if not check:
            (ROOT / name).unlink()
    return int(check and bool(stale or left_over))


if __name__ == "__main__":
    sys.exit(main())
