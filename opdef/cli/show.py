"""`opdef show`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from opdef.cli.app import AsJson, Imports, ProgramPath, app, load_with_warnings
from opdef.cli.output import say, say_json
from opdef.core.devices import HOST
from opdef.core.errors import NotFoundError, suggestion
from opdef.files.disk import explaining_os_errors, replacing
from opdef.files.json_format.writer import op_entry, var_entry
from opdef.graph.drawing import PICTURE_FORMATS, render, to_dot
from opdef.graph.printing import printable
from opdef.graph.program import Program
from opdef.graph.resizing import resized
from opdef.runtime.feeds import FeedSignature, bind_dims

SUFFIXES = tuple(f".{name}" for name in ("dot", *PICTURE_FORMATS))


@app.command()
def show(
    path: ProgramPath,
    shape: Annotated[
        list[str] | None, typer.Option(metavar="NAME=8,3,3", help="Infer with this shape for data. Repeatable.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help=f"Draw into a {', '.join(SUFFIXES)} file.")] = None,
    as_json: AsJson = False,
    imports: Imports = None,
) -> None:
    """List a program with its inferred shapes, or draw it. Ops that are not supported are marked."""
    if out and out.suffix.lower() not in SUFFIXES:
        raise typer.BadParameter(f"the name must end with one of {', '.join(SUFFIXES)}", param_hint="--out")
    shapes = _parse_shapes(shape or [])
    program = load_with_warnings(path, to_show=True)
    if shapes:
        program = _with_shapes(program, shapes)
    if out:
        kind = out.suffix.lower().removeprefix(".")
        picture = to_dot(program).encode() if kind == "dot" else render(program, kind)
        with explaining_os_errors(f"write {out}"), replacing(out) as file:
            file.write(picture)
    if as_json:
        say_json(_listing(program))
    elif out:
        say(f"wrote {out}")
    else:
        say(str(program) + (f"\nfetch {printable(', '.join(program.fetch_names))}" if program.fetch_names else ""))


def _parse_shapes(options: list[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for option in options:
        name, _, text = option.rpartition("=")
        sizes = text.strip("[]() ").removesuffix(",").split(",") if text.strip("[]() ") else []
        if not name or not all(size.strip().isdecimal() and len(size) < 20 for size in sizes):
            raise typer.BadParameter(f"expected a name and sizes, as in x=8,3,3, not {option!r}", param_hint="--shape")
        if name in shapes:
            raise typer.BadParameter(f"{name!r} is given twice", param_hint="--shape")
        shapes[name] = tuple(map(int, sizes))
    return shapes


def _with_shapes(program: Program, shapes: dict[str, tuple[int, ...]]) -> Program:
    for name in shapes:
        if name not in program.feed_names:
            raise NotFoundError(f"--shape: the program has no data {name!r}{suggestion(name, program.feed_names)}")
    sizes = bind_dims({program.var(name): FeedSignature(shape, HOST) for name, shape in shapes.items()})
    return resized(program, shapes, sizes)


def _listing(program: Program) -> dict[str, Any]:
    first, *bodies = (
        {
            "feed": [name for name, variable in block.vars.items() if variable.kind == "data"],
            "fetch": [variable.name for variable in block.results] if block.idx else program.fetch_names,
            "vars": [var_entry(variable) for variable in block.vars.values()],
            "ops": [op_entry(op, block) for op in block.ops],
        }
        for block in program.blocks
    )
    return {**first, "bodies": bodies} if bodies else first
