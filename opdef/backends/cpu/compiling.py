"""The pass that turns parts of a plan into generated code. It loads the generator only if that may be repaid."""

from __future__ import annotations

from opdef.core import jit
from opdef.core.devices import HOST
from opdef.core.labels import is_elementwise
from opdef.core.locks import imported
from opdef.runtime.lowered import LoweredGraph, LoweredNode
from opdef.runtime.passes import FUSION_PASSES


def _most_seconds(node: LoweredNode) -> float:
    """Of the reference kernel, that generated code could save."""
    if any(not body.seldom for _, body in node.schema.bodies):
        return 1.0
    size = max(value.meta.size for value in (*node.read_operands(), *node.all_results()))
    if node.kernel.is_view or not isinstance(size, int):
        return 2e-6
    return 2e-6 + size * 5e-9 if is_elementwise(node.schema) else 30e-6 + size * 300e-9


def compile_regions(graph: LoweredGraph) -> None:
    if graph.place is not HOST:
        return
    saving = sum(map(_most_seconds, graph.nodes)) - jit.CALL_SECONDS
    if not jit.has_llvm():
        graph.why_not_compiled = "the `fast` extra is not installed"
    elif saving >= 0 and jit.repays_compiling(saving, jit.LOAD_SECONDS):
        imported("opdef.backends.cpu.regions.merging").merge_regions(graph)
    else:
        graph.why_not_compiled = jit.TOO_FEW_RUNS if saving >= 0 else "there is too little work"


FUSION_PASSES.append(compile_regions)
