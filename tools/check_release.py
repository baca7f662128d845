"""Holds the working tree to what an earlier release offered: `python tools/check_release.py COMMIT`.

The release's snippets, commands and examples must run unchanged. The release also saves the programs that they run, and
some that `check_op` makes for each op, and those files must compute the same today. This takes some minutes, so CI does
not run it.
"""

import argparse
import json
import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

ROOT = Path(__file__).resolve().parent.parent
SAVED_RUNS = ROOT / "tools" / "saved_runs.py"


def python(source: Path, folder: Path, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    """With the opdef that lies in `source`."""
    environment = {**os.environ, "PYTHONPATH": str(source)}
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)


def blocks(page: Path, language: str) -> str:
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S))


def uses(release: Path) -> Iterator[tuple[Path, str, list[str]]]:
    """Each page and example, with its Python and its commands."""
    for page in [release / "README.md", *sorted(release.glob("docs/**/*.md"))]:
        source, commands = blocks(page, "python"), re.findall(r"^\$ opdef (.*)", blocks(page, "console"), re.M)
        if source or commands:
            yield page, source, commands
    for example in sorted(release.glob("examples/*.py")):
        yield example, example.read_text(encoding="utf-8"), []


def broken_uses(release: Path, saved: Path, name: str, source: str, commands: list[str]) -> Iterator[str]:
    """Each step must end as it does in the release. What it prints is free to change."""
    with tempfile.TemporaryDirectory() as then, tempfile.TemporaryDirectory() as now:
        script = f"examples/use_{name}.py"
        for folder in (then, now):
            shutil.copytree(release / "examples", Path(folder, "examples"))
            Path(folder, script).write_text(source, encoding="utf-8")
        steps = [([SAVED_RUNS, "script", saved, script], ["-W", "error", script])]
        steps += [(["-m", "opdef", *shlex.split(command, comments=True)],) * 2 for command in commands]
        for number, (old_step, new_step) in enumerate(steps):
            old, new = python(release, Path(then), *old_step), python(ROOT, Path(now), *new_step)
            if new.returncode != (old.returncode if number else 0) or (old.returncode and not number):
                codes = f"exits with {new.returncode}, and in the release with {old.returncode}"
                yield f"{shlex.join(new_step)} {codes}\n{new.stderr or old.stderr}"


def difference(old: list[Any], new: list[Any] | str) -> str | None:
    if isinstance(new, str):
        return new
    if [(x.shape, x.dtype) for x in old] != [(x.shape, x.dtype) for x in new]:
        return "the shapes or dtypes of the results differ"
    inexact = [x for x in old if x.dtype.kind not in "biu"]
    # Half of the digits of the least precise result, since some of these programs are ill-conditioned on purpose.
    tolerance = max([float(ml_dtypes.finfo(x.dtype).eps) ** 0.5 for x in inexact], default=0)
    for at, (x, y) in enumerate(zip(old, new, strict=True)):
        if x.dtype.kind in "biu":
            is_same = np.array_equal(x, y)
        else:
            x, y = x.astype(complex), y.astype(complex)
            scale = np.abs(x[np.isfinite(x)]).max(initial=1)
            is_same = np.allclose(y, x, rtol=0, atol=tolerance * scale, equal_nan=True)
        if not is_same:
            return f"result {at} was\n{old[at]}\nand is\n{new[at]}"
    return None


def broken_files(release: Path, saved: Path) -> Iterator[str]:
    results = []
    for source in (release, ROOT):
        if (replay := python(source, saved, SAVED_RUNS, "replay", saved)).returncode:
            yield replay.stderr
            return
        results.append(pickle.loads((saved / "results.pickle").read_bytes()))
    # The others hold an op that a snippet declared, or input that is refused.
    working = {name: old for name, old in results[0].items() if not isinstance(old, str)}
    print(f"        {len(working):,} of {len(results[0]):,} saved files run in the release", flush=True)
    if not working:
        yield "there is nothing to compare"
    for name, old in working.items():
        if found := difference(old, results[1][name]):
            yield f"{name}: {found}"


def broken_ops(release: Path, saved: Path, pattern: re.Pattern[str]) -> Iterator[str]:
    schemas = json.loads((release / "tests" / "promised" / "ops.json").read_text(encoding="utf-8"))["$defs"]
    types = [name.removeprefix("op.") for name in schemas if pattern.search(name)]
    if (checks := python(release, saved, SAVED_RUNS, "ops", saved, *types)).returncode:
        yield checks.stderr
    yield from broken_files(release, saved)


def passes(title: str, faults: Iterator[str]) -> bool:
    found = list(faults)
    print(f"{'FAILED' if found else 'ok':8}{title}", *found, sep="\n", flush=True)
    return not found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="The release, as git names it.")
    parser.add_argument(
        "--only", type=re.compile, default="", metavar="REGEX", help="Only these pages, examples and ops, as op.eigh."
    )
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="A new folder in which to leave the saved files.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        release, saved = Path(scratch, "release"), (arguments.keep or Path(scratch, "saved")).resolve()
        saved.mkdir()
        subprocess.run(["git", "archive", "-o", f"{release}.zip", arguments.commit], cwd=ROOT, check=True)
        shutil.unpack_archive(f"{release}.zip", release)
        verdicts = [
            passes(title, broken_uses(release, saved, path.stem, source, commands))
            for path, source, commands in uses(release)
            if arguments.only.search(title := path.relative_to(release).as_posix())
        ]
        verdicts.append(passes("saved files", broken_ops(release, saved, arguments.only)))
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
