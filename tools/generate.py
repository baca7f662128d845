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
from opdef.files.reference import reference_page
from opdef.interop.paddle.table import READINGS, WRITINGS
from opdef.transforms.numpy_api.table import name_of, served_functions

ROOT = Path(__file__).parent.parent
STUB = "opdef/ops/__init__.pyi"
PADDLE_PAGE = "docs/guide/paddle.md"
NUMPY_PAGE = "docs/guide/numpy.md"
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


def op_table(entries: Mapping[str, tuple[str, str]], heading: str) -> str:
    """`entries` has each op's counterparts and note. Ops that only keep their name share one paragraph."""

    def quoted(names: Iterable[str]) -> str:
        return ", ".join(f"`{name}`" for name in names)

    rows: dict[tuple[str, str], list[str]] = {}
    for name, entry in sorted(entries.items()):
        rows.setdefault(("", "") if entry == (name, "") else entry, []).append(name)
    plain = textwrap.fill(f"Under the same name: {quoted(rows.pop(('', '')))}.", 120)
    lines = [f"| {quoted(names)} | {quoted(other.split())} | {note} |" for (other, note), names in rows.items()]
    return "\n".join([plain, "", heading, "| --- | --- | --- |", *lines])


def paddle_page() -> str:
    """The page as it is up to its tables, which are made anew."""
    heading = "## Ops that are read\n"
    prose = (ROOT / PADDLE_PAGE).read_text(encoding="utf-8").partition(heading)[0]
    parts = [
        "<!-- From here on, `python tools/generate.py` writes this page from opdef/interop/paddle/table/. -->",
        op_table({name: (one.native, one.note) for name, one in READINGS.items()}, "| Legacy op | Becomes | Notes |"),
        "## Ops that are written",
        "Other ops are written if they are composites of these.",
        op_table({name: (one.foreign, one.note) for name, one in WRITINGS.items()}, "| Op | Mainly as | Notes |"),
    ]
    return f"{prose}{heading}\n" + "\n\n".join(parts) + "\n"


def numpy_page() -> str:
    """The page as it is up to its list of functions, which is made anew."""
    heading = "## Functions that work\n"
    prose = (ROOT / NUMPY_PAGE).read_text(encoding="utf-8").partition(heading)[0]
    by_module: dict[str, list[str]] = {}
    for function in served_functions():
        module, _, name = name_of(function).rpartition(".")
        if module.startswith("numpy.") and module not in ("numpy.linalg", "numpy.fft"):
            module, name = "numpy", f"{module.removeprefix('numpy.')}.{name}"
        # SciPy's ufuncs do not know their module.
        by_module.setdefault(module or "scipy.special", []).append(name)
    lists = [f"**`{module}`**: {', '.join(sorted(names))}." for module, names in sorted(by_module.items())]
    parts = ["<!-- From here on, `python tools/generate.py` writes this page. -->", *lists]
    return f"{prose}{heading}\n" + "\n\n".join(textwrap.fill(part, 120) for part in parts) + "\n"


def generated_files() -> dict[str, str]:
    ops = registry.all_ops()
    return {
        STUB: ops_stub(),
        PADDLE_PAGE: paddle_page(),
        NUMPY_PAGE: numpy_page(),
        "docs/reference/ops.md": reference_page(ops, plain_functions),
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
    left_over = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("schema/**/*.json")} - files.keys()
    for name in sorted(left_over):
        print(f"{name} is left over: run python tools/generate.py" if check else f"removed {name}")
        if not check:
            (ROOT / name).unlink()
    return int(check and bool(stale or left_over))


if __name__ == "__main__":
    sys.exit(main())
