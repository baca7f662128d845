"""`opdef schema export` and `opdef schema diff`."""

from pathlib import Path
from typing import Annotated

import typer

from opdef.cli.app import AsJson, Imports, app
from opdef.cli.output import counted, say, say_json
from opdef.core import registry
from opdef.files.json_schema import PROGRAM_FILE, export_schemas
from opdef.files.schema_diff import diff_schemas

schema = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Export and compare JSON Schemas.")
app.add_typer(schema, name="schema")
SCHEMAS_HELP = f"An exported folder, its {PROGRAM_FILE}, or the file of one op."


@schema.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it is missing.")], imports: Imports = None
) -> None:
    """Write the JSON Schema of program files, and one for each op."""
    ops = registry.all_ops()
    export_schemas(ops, folder)
    say(f"wrote {folder / PROGRAM_FILE}, and {counted(len(ops), 'op schema')} in {folder / 'ops'}")


@schema.command()
def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help=SCHEMAS_HELP)],
    new: Annotated[Path, typer.Argument(metavar="NEW", help=SCHEMAS_HELP)],
    as_json: AsJson = False,
    imports: Imports = None,
) -> None:
    """List what changed. Exits with 1 if a saved program could be refused or change its meaning."""
    changes = diff_schemas(old, new)
    breaking = sum(change.breaking for change in changes)
    if as_json:
        say_json([change._asdict() for change in changes])
    else:
        for change in changes:
            say(f"{'breaking' if change.breaking else 'compatible'}: {change.op}: {change.description}")
        verdict = f"{breaking} of them breaking" if breaking else "compatible"
        say(f"{counted(len(changes), 'change')}, {verdict}" if changes else "no changes")
    if breaking:
        raise typer.Exit(1)
