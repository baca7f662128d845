"""The first pass over a file: is it ours, and which of its entries have the right structure?"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.limits import check_op_count
from opdef.files.json_format.document import (
    FORMAT_NAME,
    FORMAT_VERSION,
    BlockEntry,
    BodyEntry,
    Document,
    OpEntry,
    TensorFile,
    VarEntry,
)
from opdef.files.json_format.report import Model, Place, Report
from opdef.files.json_format.values import as_integers


@dataclass
class BlockOutline:
    """The parts of a block that could be read. Problems have been reported for the rest."""

    place: Place
    """Of the object that has its "feed" and "fetch"."""
    vars: dict[Place, VarEntry] = field(default_factory=dict)
    ops: dict[Place, OpEntry] = field(default_factory=dict)
    feed: list[str] | None = None
    fetch: list[str] = field(default_factory=list)
    has_every_op: bool = False


@dataclass
class Outline:
    blocks: list[BlockOutline] = field(default_factory=lambda: [BlockOutline(())])
    tensors: TensorFile | None = None
    header_is_sound: bool = False


def check_is_ours(root: Any) -> None:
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
    if not isinstance(blocks, list) or not blocks:
        return outline
    if header and header.version == 1 and len(blocks) > 1:
        report.add(("blocks",), f'format 1 has exactly one block, not {len(blocks)}; bodies need "version": 2')
        return outline
    lists = (block.get("ops") for block in blocks if isinstance(block, dict))
    check_op_count(len(blocks) - 1 + sum(len(ops) for ops in lists if isinstance(ops, list)))
    outline.blocks = [_block(index, raw, root, report) for index, raw in enumerate(blocks)]
    if header:
        outline.blocks[0].feed, outline.blocks[0].fetch = header.feed, header.fetch
    return outline


def _block(index: int, raw: Any, root: Any, report: Report) -> BlockOutline:
    place, model = ("blocks", index), BodyEntry if index else BlockEntry
    outline = BlockOutline(place if index else ())
    block, all_placed = report.fields(place, raw, model)
    if block is not None:
        outline.vars = _entries(place, block, "vars", VarEntry, report)
        errors_before = report.error_count
        outline.ops = _entries(place, block, "ops", OpEntry, report)
        outline.has_every_op = report.error_count == errors_before
    entry = None if block is None else report.validated(place, block, all_placed, model)
    if isinstance(entry, BodyEntry):
        outline.feed, outline.fetch = entry.feed, entry.fetch
    if entry is None or not all_placed:
        report.doubt(raw if index else root)
    return outline


def _entries(place: Place, block: dict[str, Any], key: str, model: type[Model], report: Report) -> dict[Place, Model]:
    """Take a list of entries out of the block. Anything but a list stays, for the block's model to refuse."""
    if not isinstance(block.get(key), list):
        return {}
    places = {(*place, key, index): raw for index, raw in enumerate(block.pop(key))}
    return {at: entry for at, raw in places.items() if (entry := report.entry(at, raw, model))}
