"""The rest of an op author's kit. The built-in ops are written with this and `opdef` alone.

See docs/reference/extend.md.
"""

from opdef.core.attr_types import Accepts
from opdef.core.batching import Batch, Mapped
from opdef.core.bodies import Closure
from opdef.core.body_labels import BodyLabels
from opdef.core.closed import Graph, trace
from opdef.core.decorators import axis_rule, batch_rule
from opdef.core.deferred import Deferred
from opdef.core.devices import Array
from opdef.core.dim_parser import as_dim
from opdef.core.dims import DimLike, bounds, provably_differ
from opdef.core.dtypes import (
    BOOL,
    DIFFERENTIABLE,
    HALF,
    INTEGER,
    NUMERIC,
    REAL,
    DType,
    accumulator_dtype,
    common_dtype,
    epsilon,
    is_complex,
    real_dtype,
)
from opdef.core.labels import Combine, DimLabels, Labels, all_but
from opdef.core.literals import to_array
from opdef.core.locks import imported
from opdef.core.meta import (
    Shape,
    as_shape,
    broadcast_shapes,
    format_shape,
    may_broadcast_to,
    normalize_axes,
    normalize_axis,
    unify_shapes,
)
from opdef.core.no_answer import first_marked, nan_where, no_answer
from opdef.core.operand import OperandLike
from opdef.core.pieces import in_whole_batch, without_warnings
from opdef.core.plain_functions import plain_function
from opdef.core.rewrites import PlannedOp, plan_only, real_scalar, rewrite
from opdef.core.samples import Samples
from opdef.core.slots import DTypeRule
from opdef.core.spectrum import Spectrum
from opdef.eager.history import with_history
from opdef.files.entries import ForeignOp, reads, writes
from opdef.grad.bodies import body_gradients
from opdef.grad.forward import body_tangents, tangents
from opdef.grad.grad_op_maker import Gradients, TangentOp

__all__ = [
    "BOOL",
    "DIFFERENTIABLE",
    "HALF",
    "INTEGER",
    "NUMERIC",
    "REAL",
    "Accepts",
    "Array",
    "Batch",
    "BodyLabels",
    "Closure",
    "Combine",
    "DType",
    "DTypeRule",
    "Deferred",
    "DimLabels",
    "DimLike",
    "ForeignOp",
    "Gradients",
    "Graph",
    "Labels",
    "Mapped",
    "OperandLike",
    "PlannedOp",
    "Samples",
    "Shape",
    "Spectrum",
    "TangentOp",
    "accumulator_dtype",
    "all_but",
    "as_dim",
    "as_shape",
    "axis_rule",
    "batch_rule",
    "body_gradients",
    "body_tangents",
    "bounds",
    "broadcast_shapes",
    "common_dtype",
    "epsilon",
    "first_marked",
    "format_shape",
    "imported",
    "in_whole_batch",
    "is_complex",
    "may_broadcast_to",
    "nan_where",
    "no_answer",
    "normalize_axes",
    "normalize_axis",
    "plain_function",
    "plan_only",
    "provably_differ",
    "reads",
    "real_dtype",
    "real_scalar",
    "rewrite",
    "tangents",
    "to_array",
    "trace",
    "unify_shapes",
    "with_history",
    "without_warnings",
    "writes",
]
