"""Reads a file: its text, its outline, and then its blocks."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from opdef.core import limits
from opdef.core.errors import ResourceExhaustedError
from opdef.core.limits import check_op_count
from opdef.files.json_format.blocks import read_blocks
from opdef.files.json_format.leaves import Leaves
from opdef.files.json_format.outline import check_is_ours, outline_of
from opdef.files.json_format.report import Report, TooManyProblems
from opdef.files.json_format.tensors import saved_tensor_files
from opdef.files.json_format.text import JsonSyntaxError, parse_json
from opdef.files.problems import Problem
from opdef.files.sharing import one_version
from opdef.graph.program import Program

_OP_START = re.compile(rb'[\[,]\s*\{\s*"type"\s*:')


def read_program(path: Path) -> tuple[Program | None, list[Problem]]:
    with one_version(path, lambda file: saved_tensor_files(path, file)) as (data, opened):
        return _read_version(path, data, opened)


def _read_version(path: Path, data: bytes, opened: Mapping[Path, BinaryIO]) -> tuple[Program | None, list[Problem]]:
    try:
        root = _parsed(data)
    except JsonSyntaxError as error:
        return None, [Problem(error.place, error.reason, line=error.line)]
    check_is_ours(root)
    report = Report(root)
    try:
        outline = outline_of(root, report)
        program = read_blocks(path, outline, Leaves(path, opened, outline, report), report)
    except TooManyProblems:
        return None, [
            *report.problems,
            Problem(
                "", f"the checking stopped after {limits.MAX_PROBLEMS:,} errors", error_type=ResourceExhaustedError
            ),
        ]
    return None if report.error_count else program, report.problems


def _parsed(data: bytes) -> Any:
    # Ops that start with their type, as saved ones do, can be counted without the cost of parsing.
    if data.count(b'"type"') > limits.MAX_OPS:
        check_op_count(sum(1 for _ in _OP_START.finditer(data)))
    return parse_json(data)
