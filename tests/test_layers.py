"""What `lint-imports` cannot see: modules that are named by a string, and what op files may use."""

import ast
import re
import tomllib
from pathlib import Path

import pytest

import opdef

ROOT = Path(__file__).parent.parent
CONTRACT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["importlinter"]["contracts"][0]
HEIGHTS = {name: -index for index, layer in enumerate(CONTRACT["layers"]) for name in re.findall(r"\w+", layer)}


def higher_modules_named(source, folder):
    nodes = list(ast.walk(ast.parse(source)))
    # Saying where a function is to be found imports nothing.
    labels = {n.value for n in nodes if isinstance(n, ast.Assign) and ast.unparse(n.targets[0]).endswith(".__module__")}
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in labels]
    named = (re.fullmatch(r"opdef\.(\w+)[\w.:]*", text) for text in texts if isinstance(text, str))
    return [match[0] for match in named if match and match[1] in HEIGHTS and HEIGHTS[match[1]] > HEIGHTS[folder]]


def test_no_folder_names_a_higher_one_by_string():
    found = {
        str(path): named
        for folder in HEIGHTS
        for path in [*ROOT.glob(f"opdef/{folder}/**/*.py"), *ROOT.glob(f"opdef/{folder}.py")]
        if (named := higher_modules_named(path.read_text(encoding="utf-8"), folder))
    }
    assert found == {}


@pytest.mark.parametrize(
    ("source", "expected"),
    [('load("opdef.ops")', ["opdef.ops"]), ('load(f"opdef.ops.{x}")', ["opdef.ops."]), ('load("opdef.core.jit")', [])],
)
def test_such_a_string_is_noticed(source, expected):
    assert higher_modules_named(source, "graph") == expected


def private_imports(source):
    public = {"opdef": opdef.__all__, "opdef.extend": opdef.extend.__all__}
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [one.name for one in node.names if one.name not in public]
        elif isinstance(node, ast.ImportFrom):
            found += [f"{node.module}.{one.name}" for one in node.names if one.name not in public.get(node.module, ())]
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "opdef" and node.attr not in opdef.__all__:
            found.append(ast.unparse(node))
    return [name for name in found if name.startswith("opdef.") and not name.startswith("opdef.ops.")]


def test_built_in_ops_use_only_what_a_user_may():
    paths = set(ROOT.glob("opdef/ops/**/*.py")) - {ROOT / "opdef/ops/__init__.py"}
    assert {path.name: names for path in paths if (names := private_imports(path.read_text(encoding="utf-8")))} == {}


@pytest.mark.parametrize(
    "source", ["import opdef.core.dims", "from opdef import core", "from opdef.core import Input", "opdef.core.dims"]
)
def test_a_private_import_is_noticed(source):
    assert private_imports(source)
