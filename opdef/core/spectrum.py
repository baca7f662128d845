"""What a decomposition declares so that derivatives through it are right at ties."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Spectrum:
    """The trait of an op whose results are values and their vectors: `Spectrum("W", {"V": -1})`.

    Its gradient rule has to be right only for distinct values, and finite at a tie. Each gradient that the rule
    returns has the values' batch dims in front.

    Args:
        values: The output that has the values along its last dim.
        vectors: The outputs that are matrices of vectors, each with the dim that counts them: -1 for columns, or -2
            for conjugated rows.
        singular: The values descend to zero, where the vectors of the different outputs are no longer pairs.
        part_of: For an op that gives the values alone: the type of the op that its composite takes them from.
    """

    values: str
    vectors: Mapping[str, int] = field(default_factory=dict)
    singular: bool = False
    part_of: str | None = None
