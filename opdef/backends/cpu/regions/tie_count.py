"""When a region has met enough ties to repay the code that finds their limits."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from opdef.backends.cpu.regions.parts import Part
from opdef.backends.cpu.regions.referrals import REFERRED
from opdef.core.jit import Tally
from opdef.ops.linalg.ties import LimitAtTies
from opdef.runtime.cached_plan import TRAINING_RUNS

# What that code takes to compile, and the reference kernel for one matrix.
COMPILE_SECONDS, _SECONDS_PER_MATRIX = 1.0, 1 / 150_000


class TieCount:
    def __init__(self, parts: Sequence[Part]) -> None:
        self._limits = [part for part in parts if part.node.schema is LimitAtTies.schema]
        self._tally, self.are_usual = Tally(COMPILE_SECONDS), False

    def repay_search(self, flags: NDArray[np.uint32]) -> bool:
        if not self._limits:
            return False
        values = [part.inputs[len(part.node.operands[0])] for part in self._limits]
        met = int(np.count_nonzero(flags & REFERRED)) * sum(math.prod(port.meta.shape[:-1]) for port in values)
        # A training step must not depend on what earlier ones have met.
        is_training = bool(values[0].value.builder.updates)
        tally, runs = (Tally(COMPILE_SECONDS), TRAINING_RUNS) if is_training else (self._tally, 1)
        repays = tally.add(runs * met * _SECONDS_PER_MATRIX) and any(part.search for part in self._limits)
        self.are_usual = repays and not is_training
        return repays
