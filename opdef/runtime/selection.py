"""Gives each node a device and a kernel, and expands composites where there is no kernel."""

from __future__ import annotations

from opdef.core.devices import HOST, Device
from opdef.core.flags import current_flags
from opdef.core.kernels import Kernel
from opdef.core.node import metas_of
from opdef.runtime.composites import expanded
from opdef.runtime.fallback import with_host_fallback
from opdef.runtime.lowered import LoweredGraph, LoweredNode, Replacement


def expand_composites(graph: LoweredGraph, tuned: bool) -> bool:
    """Expand one level of composites. One is preferred to a kernel that would take its node off the device."""

    def expand(node: LoweredNode) -> Replacement:
        if node.schema.composite is None or (request := node.request()).find(graph.place, tuned):
            return None
        # The parts would go to the host too, and a rewrite might put them together again without end.
        if request.dtype not in graph.place.native_dtypes and request.find(HOST, tuned):
            return None
        results: Replacement = graph.on_behalf_of(node.owner, "its composite", lambda: expanded(graph, node))
        return results

    return any(node.schema.composite for node in graph.nodes) and graph.transform(expand)


def select_kernels(graph: LoweredGraph, tuned: bool) -> None:
    chosen: dict[object, tuple[Device, Kernel]] = {}
    for node in graph.nodes:
        key = node if node.attrs else (node.schema, metas_of(node.operands))
        if key not in chosen:
            chosen[key] = _select(node, graph.place, tuned)
        node.device, node.kernel = chosen[key]
        node.optimize = tuned


def _select(node: LoweredNode, place: Device, tuned: bool) -> tuple[Device, Kernel]:
    request = node.request()
    if kernel := request.find(place, tuned):
        return place, with_host_fallback(kernel, place)
    kernel = request.find(HOST, tuned)
    if kernel and current_flags().host_fallback:
        return HOST, kernel
    raise request.missing(place, ", and host_fallback is off" if kernel else "").at(node.schema.type, node.origin)
