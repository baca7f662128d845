"""The inner loop of convolution: a tile of sums, filters by cells, that stays in registers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from opdef.backends.cpu.simd.lanes import WIDTH, splat, vector_type

# The filters of a tile. With one run of lanes each, they take 12 of AVX2's 16 registers; AVX-512 has room for two.
FILTERS = 6
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
WIDE_RUNS = 2 if "+avx512f" in _FEATURES else 1


def _tile(runs: int, one_group: bool) -> Callable[..., Any]:
    @intrinsic
    def tile(typing_context: Any, arrays: Any, origins: Any, starts: Any, at: Any, length: Any) -> Any:
        """For `arrays = (planes, taps, filters, sums)`, each filter f, and each cell c of the runs from `at`:

        `sums[f * length + c] = sum(planes[origins[f] + taps[t] + c] * filters.flat[starts[f] + t] for each t)`
        """
        vector = vector_type(arrays[0].dtype)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            given, firsts, weights = (cgutils.unpack_tuple(builder, value) for value in values[:3])
            planes, taps, filters, sums = (
                context.make_array(kind)(context, builder, value) for kind, value in zip(arrays, given, strict=True)
            )
            cell, step = values[3:]

            def run_at(data: Any, start: Any, run: int) -> Any:
                index = builder.add(builder.add(start, cell), cell.type(run * WIDTH))
                return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())

            zeros = ir.Constant(vector, None)
            totals = [[cgutils.alloca_once_value(builder, zeros) for _ in range(runs)] for _ in range(FILTERS)]
            with cgutils.for_range(builder, taps.nitems) as loop:
                tapped = builder.gep(planes.data, [builder.load(builder.gep(taps.data, [loop.index]))])
                for index, row in enumerate(totals):
                    if index == 0 or not one_group:
                        cells = [builder.load(run_at(tapped, firsts[index], run), align=1) for run in range(runs)]
                    address = builder.gep(filters.data, [builder.add(weights[index], loop.index)])
                    weight = splat(builder, builder.load(address, align=1))
                    for total, lanes in zip(row, cells, strict=True):
                        product = builder.fmul(lanes, weight, flags=["contract"])
                        builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
            for index, row in enumerate(totals):
                for run, total in enumerate(row):
                    builder.store(builder.load(total), run_at(sums.data, builder.mul(step, step.type(index)), run), 1)
            return context.get_dummy_value()

        return types.none(arrays, origins, starts, types.intp, types.intp), generate

    generated: Callable[..., Any] = tile
    return generated


wide_tile, narrow_tile = _tile(WIDE_RUNS, one_group=True), _tile(1, one_group=True)
wide_grouped_tile, narrow_grouped_tile = _tile(WIDE_RUNS, one_group=False), _tile(1, one_group=False)
