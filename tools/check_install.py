"""Installs the last commit outside the checkout, and uses it: `python tools/check_install.py PYTHON...`.

For each Python it installs the wheel with no extra and with each, and from a git URL with none and with all. The
first Python also gets the lowest versions that pyproject.toml allows. This needs `uv` and a package index, and
takes some minutes, so CI does not run it.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = tuple(PROJECT["optional-dependencies"])
PRELUDE = """
import sys
import numpy as np
import opdef
from opdef import ops

assert opdef.__file__.startswith(sys.prefix), opdef.__file__
with opdef.program_guard(opdef.Program()) as program:
    x = opdef.data("x", ["B", 3, 3], "float64")
    w = ops.eigh(x).eigenvalues
    opdef.save(program, "program.json", [w])
    (dx,) = opdef.gradients(w * w, [x])

def run(count, **options):
    a = np.random.default_rng(0).normal(size=(count, 3, 3))
    executor, feed = opdef.Executor(**options), {"x": a + a.mT}
    np.testing.assert_allclose(executor.run(program, feed, [dx])[0], 2 * feed["x"], atol=1e-10)
    return executor.explain(program, feed, [dx])

def through(path):
    doubled = opdef.function(lambda x: x + x, {"x": ["B"]})
    opdef.save(doubled.program(np.ones(1)), path)
    return opdef.function(opdef.load(path))(x=np.array([1.0, 2])).tolist()

run(10)
"""
# Without its extra, a format is refused with the way to install that.
WITHOUT_EXTRAS = """
for extra, path, remedy in ("onnx", "m.onnx", "[onnx]"), ("paddle", "m.pdmodel", "protobuf"):
    for attempt in lambda: through(path), lambda: opdef.load("program.json", format=extra):
        try:
            attempt()
        except opdef.PreconditionNotMetError as error:
            assert remedy in str(error).partition("pip install")[2], error
        else:
            raise AssertionError(f"{path} works without its extra")
"""
USES = {
    "dask": 'run(10_000, place="dask")',
    "dev": "import pytest, mypy",
    "examples": "import huggingface_hub, matplotlib, skimage.data, sklearn.datasets, tokenizers\n"
    "skimage.data.astronaut(); sklearn.datasets.load_digits()",
    "fast": 'assert "lanes" in run(3_000_000)',
    "gpu": 'import cupy\ntry: run(10, place="gpu")\nexcept opdef.PreconditionNotMetError as error: print(error)',
    "onnx": 'assert through("m.onnx") == [2, 4]',
    "paddle": 'assert through("m.pdmodel") == [2, 4]',
    "plot": "import shutil; assert program._repr_svg_() or not shutil.which('dot')",
}
USES["gpu-cuda12"] = USES["gpu"]
COMMANDS = [
    ["--help"],
    ["describe", "eigh"],
    ["validate", "program.json", "examples/spread.json"],
    ["show", "program.json", "--out", "graph.dot"],
    ["run", "program.json", "--feed", "x=[[[1, 0, 0], [0, 2, 0], [0, 0, 3]]]", "--profile"],
    ["check", "examples/plugin/opdef_spd_sqrt.py", "--quick"],
    ["schema", "export", "exported"],
    ["schema", "diff", "schema", "exported"],
]


class Case(NamedTuple):
    python: str
    source: str
    extras: tuple[str, ...]
    lowest: bool = False

    def __str__(self) -> str:
        extras = "all extras" if len(self.extras) > 1 else ", ".join(self.extras) or "no extras"
        return f"{self.python}: {self.source}, {extras}{', lowest versions' * self.lowest}"


def cases(pythons: Sequence[str], every: tuple[str, ...]) -> Iterator[Case]:
    # Two builds of CuPy cannot share an environment.
    together = tuple(extra for extra in every if extra != "gpu-cuda12" or "gpu" not in every)
    for python in pythons:
        yield from (Case(python, "wheel", extras) for extras in [(), *((extra,) for extra in every)])
        yield from (Case(python, "git", extras) for extras in [(), together])
    yield from (Case(pythons[0], "wheel", extras, lowest=True) for extras in [(), together])


def lowest_versions(extras: Sequence[str]) -> str:
    """An extra's bound takes the place of the project's own."""
    groups = [PROJECT["dependencies"], *(PROJECT["optional-dependencies"][extra] for extra in extras)]
    bounds = (re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement) for group in groups for requirement in group)
    lowest = {bound[1]: bound[2] for bound in bounds if bound}
    return "".join(f"{name}=={version}\n" for name, version in lowest.items())


def call(folder: Path, *command: str | Path) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def check(case: Case, clone: Path, folder: Path, tests: Sequence[str]) -> None:
    """`folder` gets everything of the clone but the package, which must then come from the installation."""
    shutil.copytree(clone, folder, ignore=lambda parent, _: ["opdef", ".git", "dist"] if Path(parent) == clone else [])
    (folder / "lowest.txt").write_text(lowest_versions(case.extras) if case.lowest else "")
    url = f"git+{clone.as_uri()}" if case.source == "git" else next(clone.glob("dist/*.whl")).as_uri()
    scripts = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
    install = ["uv", "pip", "install", "--python", "venv", "--constraint", "lowest.txt"]
    # Compiling a dependency that has no wheel for a new Python could take an hour.
    install += ["--only-binary", ":all:", *(["--no-binary", "opdef"] if case.source == "git" else [])]
    call(folder, "uv", "venv", "--seed", "--python", case.python, "venv")
    call(folder, *install, f"opdef[{','.join(case.extras)}] @ {url}")
    uses = [USES[extra] for extra in case.extras] or [WITHOUT_EXTRAS]
    call(folder, scripts / "python", "-c", "\n".join([PRELUDE, *uses]))
    for command in COMMANDS[:1] if len(case.extras) == 1 else COMMANDS:
        call(folder, scripts / "opdef", *command)
    call(folder, *install, "pytest")
    call(folder, scripts / "pytest", "-q", "--noconftest", "tests/test_docs.py::test_snippets_run[README.md]")
    if tests and len(case.extras) > 1:
        call(folder, scripts / "pytest", "-q", "--tb=short", *tests)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", metavar="PYTHON", help="Interpreters, the oldest first.")
    parser.add_argument("--only", default="", metavar="REGEX", help="Only the cases whose line matches.")
    parser.add_argument("--tests", nargs="+", default=[], metavar="PATH", help="Run these too, with all extras.")
    parser.add_argument("--without", nargs="+", default=[], choices=EXTRAS, help="Extras to leave out.")
    arguments = parser.parse_args()
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        clone, folder = Path(scratch, "clone"), Path(scratch, "user")
        call(ROOT, "git", "clone", ROOT, clone)
        call(clone, "uv", "build")
        for case in cases(arguments.pythons, tuple(extra for extra in EXTRAS if extra not in arguments.without)):
            if not re.search(arguments.only, str(case)):
                continue
            try:
                check(case, clone, folder, arguments.tests)
                print(f"ok      {case}", flush=True)
            except subprocess.CalledProcessError as error:
                print(f"FAILED  {case}\n{error.stdout.decode(errors='replace')}", flush=True)
                failed = True
            shutil.rmtree(folder)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
