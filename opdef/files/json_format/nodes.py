"""Checks one operator of a file against its op's schema, after upgrading it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opdef.core.context import as_opdef_error
from opdef.core.decorators import SavedNode
from opdef.core.errors import InvalidArgumentError, OpdefError, UnimplementedError
from opdef.core.schema import OpSchema
from opdef.core.slots import Slot
from opdef.files.json_format.document import OpEntry
from opdef.files.json_format.report import Place, Report
from opdef.files.json_format.values import decode, decode_attr, encode


@dataclass(eq=False, slots=True)
class CheckedNode:
    """An operator with right slot names and parsed attrs. Without a schema, it can only name variables."""

    place: Place
    entry: OpEntry
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    bodies: dict[str, int]
    schema: OpSchema | None = None
    attrs: dict[str, Any] = field(default_factory=dict)

    @property
    def read_names(self) -> list[str]:
        return [name for names in self.inputs.values() for name in names]

    @property
    def written_names(self) -> list[str]:
        return [name for names in self.outputs.values() for name in names]


def unchecked(place: Place, entry: OpEntry) -> CheckedNode:
    return CheckedNode(place, entry, entry.inputs, entry.outputs, entry.bodies)


def check_node(place: Place, entry: OpEntry, schema: OpSchema, report: Report) -> CheckedNode:
    try:
        entry = _upgraded(entry, schema)
    except OpdefError as error:
        report.add((*place, "version"), f"{schema.type}: {error.message}", type(error))
        return unchecked(place, entry)
    if schema.version > 1 and "version" not in entry.model_fields_set:
        message = f'{schema.type}: the node gives no "version", so it is read as version 1, not {schema.version}'
        report.add(place, message, severity="warning")
    inputs = _slots((*place, "inputs"), entry.inputs, schema, "input", report)
    outputs = _slots((*place, "outputs"), entry.outputs, schema, "output", report)
    attrs = _attrs((*place, "attrs"), entry.attrs, schema, report) if entry.attrs or schema.attrs else {}
    declared = [slot.name for _, slot in schema.bodies]
    bodies, all_placed = report.respelled(
        (*place, "bodies"), entry.bodies, declared, f"{schema.type}: there is no body"
    )
    if not all_placed:
        return unchecked(place, entry)
    # Shape patterns do not read attrs, so a bad attr need not hide what is wrong further on.
    if inputs is None or outputs is None or ((schema.infer or schema.bodies) and attrs.keys() != schema.attrs.keys()):
        return unchecked(place, entry)
    return CheckedNode(place, entry, inputs, outputs, bodies, schema, attrs)


def _upgraded(entry: OpEntry, schema: OpSchema) -> OpEntry:
    if entry.version == schema.version:
        return entry
    if entry.version > schema.version:
        raise UnimplementedError(
            f"the node has version {entry.version}, but the op is declared with version {schema.version}; "
            f"upgrade {schema.declared_by.__module__.partition('.')[0]}, which declares it"
        )
    node = SavedNode(**entry.model_dump(include={"inputs", "outputs"}), attrs=decode(entry.attrs))
    for version in range(entry.version, schema.version):
        if version not in schema.upgrades:
            raise UnimplementedError(
                f"the node has version {entry.version}, but the op has version {schema.version}; "
                f"add @opdef.upgrade({schema.declared_by.__name__}, from_version={version})"
            )
        try:
            returned: object = schema.upgrades[version](node)
            if returned is not None and returned is not node:
                raise InvalidArgumentError("an upgrade changes the node in place, and returns nothing")
            checked = OpEntry(type=entry.type, inputs=node.inputs, outputs=node.outputs, attrs=encode(node.attrs))
        except Exception as error:
            raise as_opdef_error(error, f"its upgrade from version {version}") from error
    return entry.model_copy(update={"inputs": checked.inputs, "outputs": checked.outputs, "attrs": checked.attrs})


def _slots(
    place: Place, given: dict[str, list[str]], schema: OpSchema, role: str, report: Report
) -> dict[str, list[str]] | None:
    slots: Sequence[Slot] = schema.inputs if role == "input" else schema.outputs
    known = [slot.name for slot in slots]
    if list(given) == known and sum(map(len, given.values())) == len(known) and all(given.values()):
        return given
    bound, all_placed = report.respelled(place, given, known, f"{schema.type}: there is no {role}")
    errors_before = report.error_count
    for slot in slots:
        names = bound.get(slot.name, [])
        if len(names) > 1 and not slot.variadic:
            report.add((*place, slot.name), f"{schema.type}: {role} {slot.name} takes one variable, not {len(names)}")
    missing = [slot.name for slot in slots if role == "input" and not slot.optional and not bound.get(slot.name)]
    if missing and all_placed:
        report.add(place, f"{schema.type}: nothing is given for the required input {' and '.join(missing)}")
    return bound if all_placed and report.error_count == errors_before else None


def _attrs(place: Place, given: Mapping[str, Any], schema: OpSchema, report: Report) -> dict[str, Any]:
    """The attrs whose values are sure."""
    given, all_placed = report.respelled(place, given, schema.attrs, f"{schema.type}: there is no attr")
    parsed = {}
    for name, attr in schema.attrs.items():
        try:
            if name in given:
                parsed[name] = decode_attr(attr, given[name])
            elif all_placed and attr.required:
                raise InvalidArgumentError(f"attr {name} is required")
            elif all_placed:
                parsed[name] = attr.default
        except OpdefError as error:
            report.add((*place, name), f"{schema.type}: {error.message}", type(error))
    return parsed
