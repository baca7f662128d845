"""Records what a release promises, for tests/test_compatibility.py to hold: `python tools/pin_api.py`."""

import inspect
import json
from pathlib import Path
from typing import Any

import opdef
from opdef.core import registry
from opdef.core.flags import Flags
from opdef.files.json_format.text import format_json
from opdef.files.json_schema import OP_PREFIX, op_schema

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "promised"
MODULES = (opdef, opdef.extend, opdef.optim, opdef.testing, opdef.ops)
# opdef makes the instances of these, so their constructors are its own.
NOT_CONSTRUCTED = {
    *(
        "Closure",
        "Graph",
        "Dim",
        "Draw",
        "Failure",
        "ForwardOp",
        "KernelContext",
        "Operand",
        "Report",
        "Tensor",
        "Variable",
    ),
    *("Batch", "PlannedOp", "TangentOp"),
}
INTERNAL_MEMBERS = {
    *(
        "builder",
        "is_weak",
        "is_body",
        "cache",
        "fill",
        "check",
        "closure",
        "recovered",
        "planned_body",
        "run_body",
        "within",
        "dim_names",
        "with_sizes",
        "sizes_for",
        "constant_value",
        "known_zero",
        "producer",
        "stored",
        "mixing_advice",
        "operand_kind",
    ),
    *("depth", "names", "terms", "text", "pack", "unpack", "at", "resolve", "source_name"),
    *("has_invariants", "with_invariants_computed", "with_composites_opened", "sources", "used_inputs", "infer"),
    *("combines", "is_short_of_memory"),
}


def public_api() -> dict[str, list[str] | None]:
    """Each public name and flag, with its parameters if it is a function or a class that users call."""
    api: dict[str, list[str] | None] = {}
    for module in MODULES:
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(value) or value is Any:
                api[path] = parameters(value)
                continue
            is_called = name not in NOT_CONSTRUCTED and not issubclass(value, BaseException)
            api[path] = parameters(value, is_class=True) if is_called else None
            own = {key for base in value.__mro__ if base.__module__.startswith("opdef") for key in vars(base)}
            for member in sorted(key for key in own - INTERNAL_MEMBERS if not key.startswith("_")):
                api[f"{path}.{member}"] = parameters(getattr(value, member))
    return api | {f"opdef.flags.{name}": [f"{name}={default!r}"] for name, default in Flags._field_defaults.items()}


def parameters(value: Any, is_class: bool = False) -> list[str] | None:
    """As in a signature without annotations. One that can only be given by name starts with "*, "."""
    if not (is_class or inspect.isfunction(value) or inspect.ismethod(value)):
        return None
    found = []
    for parameter in inspect.signature(value).parameters.values():
        text = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        if parameter.default is not parameter.empty:
            is_plain = isinstance(parameter.default, int | float | str | None)
            text += f"={parameter.default!r}" if is_plain else "=..."
        found.append(f"*, {text}" if parameter.kind == parameter.KEYWORD_ONLY else text)
    return found


def without_prose(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    prose = {key for key in ("title", "description") if isinstance(schema.get(key), str)}
    return {key: without_prose(value) for key, value in schema.items() if key not in prose}


def promised(name: str) -> Any:
    return json.loads((FOLDER / name).read_text(encoding="utf-8"))


def main() -> None:
    ops = {f"{OP_PREFIX}{op.type}": without_prose(op_schema(op)) for op in registry.all_ops()}
    # What was promised stays as it was, so that a break cannot be pinned away.
    api = public_api() | promised("api.json")
    ops |= promised("ops.json")["$defs"]
    (FOLDER / "api.json").write_text(format_json(api) + "\n", encoding="utf-8")
    (FOLDER / "ops.json").write_text(format_json({"$defs": ops}, flat_depth=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
