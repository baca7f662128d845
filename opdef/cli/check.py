"""`opdef check`: runs `check_op` on the ops of a module."""

import functools
import shlex
from typing import Annotated, Any

import typer

from opdef.cli.app import Imports, app
from opdef.cli.importing import import_user_module
from opdef.cli.output import say
from opdef.core import registry
from opdef.core.errors import NotFoundError
from opdef.core.schema import OpSchema


@app.command()
def check(
    source: Annotated[str, typer.Argument(metavar="MODULE_OR_FILE", help="Where your ops are declared.")],
    op: Annotated[str | None, typer.Argument(metavar="[OP]", help="One op type; by default, all of yours.")] = None,
    place: Annotated[str, typer.Option(help="Run on this device, and compare with the CPU.")] = "cpu",
    order: Annotated[int, typer.Option(min=0, max=2, help="The highest order of gradient to check.")] = 2,
    seed: Annotated[int, typer.Option(min=0, help="Another seed draws other values.")] = 0,
    quick: Annotated[bool, typer.Option("--quick", help="One large call per tuned kernel, not per dtype.")] = False,
    call: Annotated[int | None, typer.Option(help="Only the call with this number, as a failure gives it.")] = None,
    imports: Imports = None,
) -> None:
    """Test ops from their declarations: shapes, dtypes, kernels, gradients, saving and eager mode."""
    from opdef.testing import CheckError, check_op

    known = set(registry.all_ops())
    module = import_user_module(source).__name__
    found = [schema for schema in registry.all_ops() if schema not in known or _is_touched_by(module, schema)]
    if op is None and not found:
        raise NotFoundError(f"{source} declares no op, kernel or gradient")
    options: dict[str, Any] = {"place": place, "order": order, "seed": seed, "quick": quick, "call": call}
    failed = False
    for schema in found if op is None else [registry.find_op(op)]:
        try:
            report = check_op(schema.type, **options)
        except CheckError as error:
            report, failed = error.report, True
        words = ["opdef", "check", source, schema.type, *(f"--import={name}" for name in imports or ())]
        say(report.describe(functools.partial(_command_line, words)))
    if failed:
        raise typer.Exit(1)


def _is_touched_by(module: str, schema: OpSchema) -> bool:
    """Whether the module, or one inside it, defines any part of the op."""
    parts = [schema.declared_by, schema.infer, schema.composite, schema.grad_maker]
    parts += [kernel.function for kernel in schema.kernels]
    return any(f"{part.__module__}.".startswith(f"{module}.") for part in parts if part)


def _command_line(words: list[str], options: dict[str, object]) -> str:
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()]
    return shlex.join(words + flags)
