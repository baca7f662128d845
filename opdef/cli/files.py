"""`opdef validate` and `opdef convert`."""

from pathlib import Path
from typing import Annotated

import typer

from opdef.cli.app import AsJson, Imports, app, load_with_warnings
from opdef.cli.output import counted, say, say_json
from opdef.files import programs
from opdef.files.problems import errors_among


@app.command()
def validate(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Saved programs.")],
    as_json: AsJson = False,
    imports: Imports = None,
) -> None:
    """List every problem of each file. Exits with 1 if one is an error."""
    problems_by_path = {path: programs.validate(path) for path in paths}
    everything = [problem for problems in problems_by_path.values() for problem in problems]
    if as_json:
        keys = ("file", "line", "place", "severity", "message")
        say_json([{key: getattr(problem, key) for key in keys} for problem in everything])
    else:
        for path, problems in problems_by_path.items():
            for problem in problems:
                say(str(problem))
            errors = len(errors_among(problems))
            warnings = f", {counted(len(problems) - errors, 'warning')}" if len(problems) > errors else ""
            say(f"{path}: {counted(errors, 'error') if errors else 'ok'}{warnings}")
    if errors_among(everything):
        raise typer.Exit(1)


@app.command()
def convert(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A saved program.")],
    target: Annotated[Path, typer.Argument(metavar="OUT", help="Its extension picks the format.")],
    imports: Imports = None,
) -> None:
    """Load a program and save it again.

    That changes its format, or fills in what a file leaves out and upgrades its ops.
    """
    programs.save(load_with_warnings(source), target)
    say(f"wrote {target}")
