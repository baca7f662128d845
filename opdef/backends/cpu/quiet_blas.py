"""The pass that keeps small products on one thread, in a plan whose convolutions use them all."""

from __future__ import annotations

import dataclasses

from opdef.backends.cpu.conv_layout import layout_of
from opdef.core import Array, KernelContext
from opdef.core.devices import HOST
from opdef.core.threads import limit_blas_threads, thread_count
from opdef.ops.linalg.matmul import Matmul, matmul
from opdef.runtime.lowered import LoweredGraph, LoweredNode
from opdef.runtime.passes import FUSION_PASSES

_MOST_PRODUCTS_ON_ONE_THREAD = 2**25


def _is_threaded(node: LoweredNode) -> bool:
    if node.kernel.name != "direct_fused_conv2d":
        return False
    (x,), (filters,), *_ = node.operands
    attrs = (node.attrs[name] for name in ("groups", "stride", "padding", "dilation"))
    return layout_of(thread_count(), x.shape, filters.shape, x.dtype.itemsize, False, *attrs).is_threaded


def matmul_on_one_thread(ctx: KernelContext, X: Array, Y: Array) -> Array:
    with limit_blas_threads(1):
        return matmul(ctx, X, Y)


def keep_blas_asleep(graph: LoweredGraph) -> None:
    """After a product, BLAS's threads spin for about 0.1 s, on the cores that the next run's convolutions need."""
    products = [node for node in graph.nodes if node.schema is Matmul.schema and node.device is HOST]
    sizes = (node.all_results()[0].meta.size * node.all_operands()[0].shape[-1] for node in products)
    if products and sum(sizes) <= _MOST_PRODUCTS_ON_ONE_THREAD and any(map(_is_threaded, graph.nodes)):
        for node in products:
            if node.kernel.name == "matmul" and node.kernel.is_builtin:
                node.kernel = dataclasses.replace(node.kernel, function=matmul_on_one_thread)


FUSION_PASSES.append(keep_blas_asleep)
