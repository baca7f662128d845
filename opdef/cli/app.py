"""The typer application, and the options that subcommands share."""

from pathlib import Path
from typing import Annotated

import typer

import opdef
from opdef.cli.importing import import_user_module
from opdef.cli.output import complain, say
from opdef.core.errors import UnimplementedError
from opdef.files.problems import errors_among, raise_errors
from opdef.files.programs import read
from opdef.graph.program import Program

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _import_all(modules: list[str] | None) -> list[str]:
    for module in modules or ():
        import_user_module(module)
    return modules or []


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"opdef {opdef.__version__}")
        raise typer.Exit


Imports = Annotated[
    list[str] | None,
    typer.Option("--import", metavar="MODULE_OR_FILE", callback=_import_all, help="Bring in your own ops. Repeatable."),
]
"""Declaring a parameter of this type is enough: the modules are imported before the subcommand runs."""
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for a script to read.")]
ProgramPath = Annotated[Path, typer.Argument(metavar="FILE", help="A saved program, or a folder that holds one.")]


@app.callback()
def common_options(
    imports: Imports = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Inspect ops, and validate, draw, convert and run saved programs.

    Exits with 0, with 1 for bad input, or with 2 for bad usage.
    """


def load_with_warnings(path: Path, to_show: bool = False) -> Program:
    """A program that is only shown may have ops that are not supported."""
    program, problems = read(path)
    is_only_unsupported = all(problem.error_type is UnimplementedError for problem in errors_among(problems))
    if program is None or not (to_show and is_only_unsupported):
        raise_errors(problems)
    for problem in problems:
        complain(str(problem))
    assert program is not None
    return program
