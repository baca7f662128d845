"""ONNX's functions: a model's own, and the bodies that the `onnx` package ships for its ops."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from opdef.core import limits
from opdef.core.errors import InvalidArgumentError, ResourceExhaustedError, UnimplementedError
from opdef.core.operand import Operand
from opdef.files.entries import reader_of
from opdef.interop.onnx.format import FRAMEWORK
from opdef.interop.onnx.library import onnx
from opdef.interop.onnx.rules import OLDEST_OPSET, reading_of
from opdef.interop.onnx.tensors import type_of
from opdef.interop.reading import Tally

# Their meaning has not changed since before they had a body.
_BY_NEWEST_BODY = {"DepthToSpace", "SpaceToDepth"}


def domain_of(message: Any) -> str:
    return "" if message.domain == "ai.onnx" else str(message.domain)


def name_of(node: Any) -> str:
    """The op's name in the table and in messages, which has its domain unless that is ONNX's own."""
    return f"{node.domain}.{node.op_type}" if domain_of(node) else str(node.op_type)


def opsets_of(message: Any) -> dict[str, int]:
    opsets = {domain_of(one): one.version for one in message.opset_import}
    if opsets.get("", 0) > (newest := onnx.defs.onnx_opset_version()):
        raise UnimplementedError(
            f"opset {opsets['']} is past {newest}, the newest that the onnx package knows; upgrade it"
        )
    return opsets


def _is_outdated(op_type: str, opset: int) -> bool:
    """Whether the op has changed between an old opset and the first that the table reads."""
    return not onnx.defs.has(op_type, OLDEST_OPSET) or onnx.defs.get_schema(op_type, OLDEST_OPSET).since_version > opset


@functools.lru_cache(maxsize=4096)
def schema_with_body(op_type: str, domain: str, opset: int) -> Any:
    """ONNX's definition of an op, if it comes with a function body."""
    try:
        schema = onnx.defs.get_schema(
            op_type, onnx.defs.onnx_opset_version() if op_type in _BY_NEWEST_BODY else opset, domain
        )
    except (onnx.defs.SchemaError, TypeError):
        return None
    return schema if schema.has_function or schema.has_context_dependent_function else None


def shipped_body(node: Any, opset: int, inputs: Sequence[Operand | None]) -> Any:
    """The function that defines a standard op. `node` has no references to attrs."""
    schema = schema_with_body(node.op_type, domain_of(node), opset)
    if schema is None:
        raise UnimplementedError("it is not supported")
    types = [onnx.TypeProto() if value is None else type_of(value.meta) for value in inputs]
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((one for one in versions if one <= opset), default=min(versions))
    try:
        # The code that builds a body trusts the node to have passed these checks.
        imports = [onnx.helper.make_opsetid(schema.domain, version), onnx.helper.make_opsetid("", max(version, opset))]
        onnx.shape_inference.infer_node_outputs(
            schema, node, dict(zip(node.input, types, strict=True)), None, None, imports
        )
        if schema.has_function:
            text = schema.get_function_with_opset_version(version)
        else:
            described = [one.SerializeToString() for one in types]
            text = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), described
            )
    except (
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        RuntimeError,
        ValueError,
        IndexError,
    ) as error:
        raise InvalidArgumentError(f"ONNX refuses it: {error}") from None
    if not text:
        raise UnimplementedError("ONNX gives it no function body for these inputs and attrs")
    function = onnx.FunctionProto.FromString(text)
    function.attribute_proto.extend(one.default_value for one in schema.attributes.values() if one.default_value.name)
    return function


class _Extent(NamedTuple):
    nodes: int
    depth: int


class Functions:
    """A model's own functions."""

    def __init__(self, model: Any) -> None:
        self._functions = {(domain_of(one), one.name, one.overload): one for one in model.functions}
        self._extents: dict[tuple[str, str, str], _Extent] = {}

    def called_by(self, node: Any) -> Any:
        """None for an op that has no function here, or that a user's entry reads."""
        function = self._functions.get((domain_of(node), node.op_type, node.overload)) if self._functions else None
        return None if function is None or reader_of(FRAMEWORK, name_of(node)) else function

    def survey(
        self, nodes: Sequence[Any], opsets: Mapping[str, int], place: str, errors: Tally, level: int = 0
    ) -> _Extent:
        """Report each op that is not supported. Refuses a model that its functions would make too large."""
        count, depth = len(nodes), 0
        limits.check_op_count(count)
        self._check_depth(level)
        for index, node in enumerate(nodes):
            here = f"{place}.node[{index}]"
            if not all(isinstance(text, str) for text in (node.op_type, node.domain, *node.input, *node.output)):
                raise InvalidArgumentError(f"the model is damaged: a name in {here} is not UTF-8")
            inner = [
                self.survey(graph.node, opsets, f"{here}.{name}", errors, level + 1) for name, graph in _subgraphs(node)
            ]
            if function := self.called_by(node):
                key = (domain_of(function), function.name, function.overload)
                if key not in self._extents:
                    inside = {**opsets, **opsets_of(function)}
                    self._extents[key] = self.survey(
                        function.node, inside, f"function {name_of(node)}", errors, level + 1
                    )
                inner.append(self._extents[key])
            elif domain_of(node) not in opsets:
                errors.report(here, f"the model imports no opset for {name_of(node)!r}", InvalidArgumentError)
            elif not domain_of(node) and opsets[""] < OLDEST_OPSET and _is_outdated(node.op_type, opsets[""]):
                advice = f"onnx.version_converter takes the model to opset {OLDEST_OPSET} or later"
                errors.report(here, f"op {node.op_type!r} of opset {opsets['']} is not supported; {advice}")
            elif not reading_of(name_of(node)) and not schema_with_body(
                node.op_type, domain_of(node), opsets[domain_of(node)]
            ):
                errors.report(here, f"op {name_of(node)!r} is not supported")
            for extent in inner:
                count, depth = count + extent.nodes, max(depth, extent.depth + 1)
            limits.check_op_count(count)
        self._check_depth(level + depth)
        return _Extent(count, depth)

    @staticmethod
    def _check_depth(depth: int) -> None:
        if depth > limits.MAX_BODY_DEPTH:
            raise ResourceExhaustedError(
                f"functions and sub-graphs may be nested at most {limits.MAX_BODY_DEPTH} levels deep, "
                "and no function may call itself"
            )


def _subgraphs(node: Any) -> Iterator[tuple[str, Any]]:
    return ((attr.name, attr.g) for attr in node.attribute if attr.HasField("g"))
