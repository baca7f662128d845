"""`opdef run`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from opdef.cli.app import AsJson, Imports, ProgramPath, app, load_with_warnings
from opdef.cli.feeding import read_feeds
from opdef.cli.output import say, say_json, say_table
from opdef.core.dtypes import NAMES, bfloat16
from opdef.core.errors import InvalidArgumentError, NotFoundError
from opdef.core.meta import TensorMeta
from opdef.files.archives import write_npy, write_npz
from opdef.files.disk import explaining_os_errors, replacing
from opdef.files.json_format.values import encode
from opdef.graph.printing import printable
from opdef.runtime.executor import Executor
from opdef.runtime.timing import StepTime


@app.command()
def run(
    path: ProgramPath,
    feed: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]VALUE", help="x=a.npy, x=a.json, x=[1,2], or all.npz by name. Repeatable."),
    ] = None,
    fetch: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="What to compute; by default the file's list. Repeatable.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the results to an .npz, or the only one to an .npy.")
    ] = None,
    place: Annotated[str, typer.Option(metavar="DEVICE", help="cpu, gpu, dask, or a registered device.")] = "cpu",
    profile: Annotated[bool, typer.Option("--profile", help="Run again, and time each step.")] = False,
    as_json: AsJson = False,
    imports: Imports = None,
) -> None:
    """Run a program, and print or save its results."""
    if out and out.suffix.lower() not in (".npz", ".npy"):
        raise typer.BadParameter("the name must end with .npz or .npy", param_hint="--out")
    if out and not out.parent.is_dir():
        raise NotFoundError(f"cannot write {out}: there is no folder {out.parent}")
    program = load_with_warnings(path)
    names = list(dict.fromkeys(fetch or program.fetch_names))
    if not names:
        raise InvalidArgumentError(f"{path} names nothing to fetch; pass --fetch NAME (`opdef show` lists the names)")
    if out and out.suffix.lower() == ".npy" and len(names) > 1:
        raise InvalidArgumentError(f"an .npy file holds one array, not {len(names)}; use .npz, or --fetch one")
    executor, values = Executor(place=place), read_feeds(program, feed or [])
    results = dict(zip(names, executor.run(program, values, names), strict=True))
    if out:
        _write(out, results)
    steps = executor.profile(program, values, names) if profile else None
    if as_json:
        report: dict[str, Any] = {"results": {name: _as_json(array, not out) for name, array in results.items()}}
        say_json(report if steps is None else {**report, "profile": list(map(_step_as_json, steps))})
        return
    for name, array in results.items():
        say(f"{printable(name)}: {TensorMeta(array.shape, array.dtype)}" + ("" if out else f"\n{array}"))
    if out:
        say(f"wrote {out}")
    if steps is not None:
        _say_profile(steps)


def _write(path: Path, results: Mapping[str, NDArray[Any]]) -> None:
    # .npy has no name for bfloat16, and float32 holds it exactly.
    arrays = {name: array.astype(np.float32) if array.dtype == bfloat16 else array for name, array in results.items()}
    with explaining_os_errors(f"write {path}"), replacing(path) as file:
        if path.suffix.lower() == ".npy":
            write_npy(file, *arrays.values())
        else:
            write_npz(file, arrays)


def _as_json(array: NDArray[Any], with_value: bool) -> dict[str, Any]:
    facts = {"dtype": NAMES[array.dtype], "shape": array.shape}
    return {**facts, "value": encode(array.tolist())} if with_value else facts


def _step_as_json(step: StepTime) -> dict[str, Any]:
    inside = {"inside": [{**_step_as_json(one), "calls": one.calls} for one in step.inside]} if step.inside else {}
    return step._asdict() | inside


def _profile_rows(steps: Sequence[StepTime], total: float, indent: str = "") -> Iterator[tuple[str, ...]]:
    for step in sorted(steps, key=lambda step: -step.seconds):
        node = f"{indent}{step.calls} x {step.node}" if indent else step.node
        yield node, step.op_type, step.kernel, f"{step.seconds * 1e3:9.3f}", f"{step.seconds / (total or 1):6.1%}"
        yield from _profile_rows(step.inside, total, indent + "> ")


def _say_profile(steps: Sequence[StepTime]) -> None:
    total = sum(step.seconds for step in steps)
    rows = _profile_rows(steps, total)
    say()
    say_table(("Node", "Op", "Kernel", "Time (ms)", "Share"), [*rows, ("total", "", "", f"{total * 1e3:9.3f}", "")])
