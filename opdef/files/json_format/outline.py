"""The first pass over a file: is it ours, and which of its entries have the right structure?"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.files.formats import all_formats
from opdef.files.json_format.document import (
    FORMAT_NAME,
    FORMAT_VERSION,
    BlockEntry,
    Document,
    OpEntry,
    TensorFile,
    VarEntry,
)
from opdef.files.json_format.report import Model, Place, Report
from opdef.files.json_format.values import as_integers
from opdef.graph.program import check_op_count

BLOCK: Place = ("blocks", 0)


@dataclass
class Outline:
    """The parts of a document that could be read. Problems have been reported for the rest."""

    vars: dict[Place, VarEntry] = field(default_factory=dict)
    ops: dict[Place, OpEntry] = field(default_factory=dict)
    feed: list[str] | None = None
    fetch: list[str] = field(default_factory=list)
    tensors: TensorFile | None = None
    header_is_sound: bool = False
    has_every_op: bool = False


def check_is_ours(root: Any) -> None:
    for file_format in all_formats():
        if refusal := file_format.refuses_json(root):
            raise UnimplementedError(refusal)
    if not isinstance(root, dict) or (root.get("format") != FORMAT_NAME and "blocks" not in root):
        raise InvalidArgumentError(
            f'this is JSON but not an opdef program, which starts {{"format": "{FORMAT_NAME}", "version": 1, ...'
        )
    if type(version := as_integers(root.get("version"))) is int and version > FORMAT_VERSION:
        raise UnimplementedError(
            f"the file has format version {version}, but this opdef reads up to version {FORMAT_VERSION}; "
            "upgrade opdef to open it"
        )


def outline_of(root: dict[str, Any], report: Report) -> Outline:
    """Entries are validated one by one, so that a bad one does not hide the problems of the others."""
    report.add_repeated_keys(root)
    outline = Outline()
    fields, all_placed = report.fields((), root, Document)
    assert fields is not None
    if (tensors := fields.pop("tensors", None)) is not None:
        outline.tensors = report.entry(("tensors",), tensors, TensorFile)
    blocks = fields.get("blocks")
    if isinstance(blocks, list):
        fields["blocks"] = [{} for _ in blocks]
    header = report.validated((), fields, all_placed, Document)
    outline.header_is_sound = all_placed and (tensors is None or outline.tensors is not None)
    if header:
        outline.feed, outline.fetch = header.feed, header.fetch
    if isinstance(blocks, list) and len(blocks) == 1:
        block, all_placed = report.fields(BLOCK, blocks[0], BlockEntry)
        if block is not None:
            check_op_count(len(block["ops"]) if isinstance(block.get("ops"), list) else 0)
            outline.vars = _entries(block, "vars", VarEntry, report)
            errors_before = report.error_count
            outline.ops = _entries(block, "ops", OpEntry, report)
            outline.has_every_op = report.error_count == errors_before
        if block is None or not report.validated(BLOCK, block, all_placed, BlockEntry) or not all_placed:
            report.doubt(root)
    return outline


def _entries(block: dict[str, Any], key: str, model: type[Model], report: Report) -> dict[Place, Model]:
    """Take a list of entries out of the block. Anything but a list stays, for the block's model to refuse."""
    if not isinstance(block.get(key), list):
        return {}
    places = {(*BLOCK, key, index): raw for index, raw in enumerate(block.pop(key))}
    return {place: entry for place, raw in places.items() if (entry := report.entry(place, raw, model))}
