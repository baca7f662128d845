"""Operand: what ops take and return, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeAlias

from numpy.typing import ArrayLike, DTypeLike, NDArray

from opdef.core import advice, call
from opdef.core.array_methods import ArrayMethods
from opdef.core.dims import Dim, product
from opdef.core.dtypes import DType, as_dtype, is_complex, is_differentiable
from opdef.core.errors import InvalidArgumentError, PreconditionNotMetError
from opdef.core.indices import entries_of, get_at, is_plain
from opdef.core.meta import TensorMeta
from opdef.core.node import Builder, Node
from opdef.core.origin import user_frame
from opdef.core.registry import get_op

OperandLike: TypeAlias = "Operand | Dim | ArrayLike"


def _binary(op_type: str) -> tuple[Callable[[Operand, OperandLike], Operand], ...]:
    """An operator and its reflection."""

    def forward(self: Operand, other: OperandLike) -> Operand:
        result: Operand = call.call_op(get_op(op_type), self, other)
        return _weak_beside(other, result) if self.is_weak else result

    def reflected(self: Operand, other: OperandLike) -> Operand:
        result = _apply(op_type, other, self)
        return _weak_beside(other, result) if self.is_weak else result

    return forward, reflected


def _weak_beside(other: object, result: Operand) -> Operand:
    """Python's operators give a Python number for Python numbers."""
    if type(other) in (bool, int, float, complex, Dim) or getattr(other, "is_weak", False):
        result.is_weak = is_differentiable(result.dtype)
    return result


def _apply(op_type: str, *args: Any) -> Operand:
    result: Operand = call.call_op(get_op(op_type), *args)
    return result


class Operand(ArrayMethods):
    """A tensor that ops can be applied to: a graph `Variable` or an eager `Tensor`."""

    __slots__ = ("__weakref__", "_name", "builder", "is_weak", "known_zero", "meta", "producer")
    _has_value = False

    def __init__(self, builder: Builder, name: str, meta: TensorMeta, producer: Node | None = None) -> None:
        self.builder = builder
        self._name = name
        self.meta = meta
        self.producer = producer
        self.is_weak = False
        """It stands for a Python number, which takes the dtype of the tensors beside it."""
        self.known_zero = producer is not None and producer.schema.traits.all_zeros

    @property
    def name(self) -> str:
        return self._name

    @property
    def shape(self) -> tuple[Any, ...]:
        """Each dim is an int or a symbolic `Dim`."""
        return self.meta.shape

    @property
    def dtype(self) -> DType:
        return self.meta.dtype

    @property
    def ndim(self) -> int:
        return len(self.meta.shape)

    @property
    def size(self) -> Any:
        """The number of elements: an int or a symbolic `Dim`."""
        return product(self.meta.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def constant_value(self) -> NDArray[Any] | None:
        """The value of a constant; None for anything else."""
        return None

    @property
    def _is_lost(self) -> bool:
        """Whether an in-place write has replaced its elements, so that a gradient cannot read them."""
        return False

    @property
    def _memory(self) -> object:
        """What an in-place write changes, which views share. None where there can be no such write."""
        return None

    @property
    def inplace_version(self) -> int:
        """How many writes there have been into an eager tensor's memory, through any view."""
        return 0

    @property
    def requires_grad(self) -> bool:
        """Whether eager mode records what is computed from it. A program needs no such mark."""
        return False

    @property
    def T(self) -> Operand:
        """All dims reversed."""
        return _apply("transpose", self)

    @property
    def mT(self) -> Operand:
        """The last two dims swapped."""
        if self.ndim < 2:
            raise InvalidArgumentError(f".mT needs at least 2 dims, but {self.name!r} is {self.meta}")
        return _apply("transpose", self, (*range(self.ndim - 2), self.ndim - 1, self.ndim - 2))

    @property
    def mH(self) -> Operand:
        """The conjugate transpose of the last two dims."""
        return self.conj().mT

    @property
    def real(self) -> Operand:
        return _apply("real", self) if is_complex(self.dtype) else self

    @property
    def imag(self) -> Operand:
        return _apply("imag", self) if is_complex(self.dtype) else _apply("full_like", self, 0)

    def conj(self) -> Operand:
        return _apply("conj", self) if is_complex(self.dtype) else self

    def astype(self, dtype: DTypeLike) -> Operand:
        return self if dtype is self.meta.dtype or as_dtype(dtype) == self.dtype else _apply("cast", self, dtype)

    def copy(self) -> Operand:
        """The same values in memory of their own. Gradients pass through."""
        return _apply("cast", self, self.dtype)

    def numpy(self) -> NDArray[Any]:
        """An eager tensor's memory, read-only. `np.array(tensor)` is a copy that can be written to."""
        self._no_value(advice.for_arrays(user_frame()[0]))

    def item(self) -> Any:
        """The one element of an eager tensor, as a Python number."""
        return self._number("" if self._has_value else advice.for_numbers(user_frame()[0]))

    def tolist(self) -> Any:
        """An eager tensor's elements as nested lists of Python numbers."""
        return self.numpy().tolist()

    def _number(self, remedy: str) -> Any:
        if not self._has_value:
            self._no_value(remedy)
        array = self.numpy()
        if array.size != 1:
            raise InvalidArgumentError(f"{self.name!r} is {self.meta}, not a single number")
        return array.item()

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("subtract")
    __mul__, __rmul__ = _binary("multiply")
    __truediv__, __rtruediv__ = _binary("divide")
    __pow__, __rpow__ = _binary("pow")
    __matmul__, __rmatmul__ = _binary("matmul")
    __floordiv__, __rfloordiv__ = _binary("floor_divide")
    __mod__, __rmod__ = _binary("remainder")
    __and__, __rand__ = _binary("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor")
    __lshift__, __rlshift__ = _binary("left_shift")
    __rshift__, __rrshift__ = _binary("right_shift")
    __lt__ = _binary("less")[0]
    __le__ = _binary("less_equal")[0]
    __gt__ = _binary("greater")[0]
    __ge__ = _binary("greater_equal")[0]

    def __eq__(self, other: Any) -> Operand:  # type: ignore[override]
        return _apply("equal", self, other) if call.is_operand_like(other) else NotImplemented

    def __ne__(self, other: Any) -> Operand:  # type: ignore[override]
        return _apply("not_equal", self, other) if call.is_operand_like(other) else NotImplemented

    __hash__ = object.__hash__

    def __divmod__(self, other: OperandLike) -> tuple[Operand, Operand]:
        return self // other, self % other

    def __rdivmod__(self, other: OperandLike) -> tuple[Operand, Operand]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __round__(self, ndigits: int | None = None) -> Operand:
        return self.round().astype(int) if ndigits is None else self.round(ndigits)

    def __neg__(self) -> Operand:
        result = _apply("negative", self)
        return _weak_beside(self, result)

    def __pos__(self) -> Operand:
        return self

    def __invert__(self) -> Operand:
        return _apply("invert", self)

    def __abs__(self) -> Operand:
        result = _apply("abs", self)
        return _weak_beside(self, result)

    def __getitem__(self, index: Any) -> Operand:
        if isinstance(index, str):
            raise InvalidArgumentError(f"an index is made of integers, slices, None, ... and arrays, not {index!r}")
        part: Operand = _apply("slice", self, entries_of(index)) if is_plain(index) else get_at(self, index)
        return part

    def __setitem__(self, index: Any, value: OperandLike) -> None:
        raise PreconditionNotMetError(
            f"{self.name!r} is {self.builder.operand_kind}, which is written only once; "
            "ops.set_at(x, index, values) gives a changed copy"
        )

    def __iter__(self) -> Iterator[Operand]:
        return (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        if not self.shape or isinstance(self.shape[0], Dim):
            raise InvalidArgumentError(f"{self.name!r} is {self.meta}; only a known first dim can be iterated over")
        return int(self.shape[0])

    def _no_value(self, remedy: str) -> NoReturn:
        raise PreconditionNotMetError(
            f"{self.name!r} has no value until its program runs: fetch it with Executor.run. {remedy}"
        )

    def __bool__(self) -> bool:
        return bool(self._number("" if self._has_value else advice.for_conditions(user_frame()[0])))

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        self._no_value(advice.for_arrays(user_frame()[0]))

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        self._no_value(advice.for_arrays(user_frame()[0]))

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def __format__(self, spec: str) -> str:
        return format(self._number(advice.FOR_FORMATTING), spec) if spec else str(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self.meta})"
