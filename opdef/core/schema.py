"""The schema of an op: its slots, attrs and traits, and the functions registered for it."""

from __future__ import annotations

import functools
import keyword
from collections import Counter, namedtuple
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NoReturn, cast

from opdef.core.attrs import AttrField
from opdef.core.dims import names_in
from opdef.core.dtypes import DType
from opdef.core.errors import InvalidArgumentError, suggestion
from opdef.core.slots import DTypeRule, Input, Output, Slot, Slots
from opdef.core.spectrum import Spectrum

if TYPE_CHECKING:
    from opdef.core.bodies import Body
    from opdef.core.kernels import Kernel

# OpMaker, a kernel's signature or the `op` that a GradOpMaker receives already use these.
RESERVED_NAMES = frozenset({"attrs", "call", "ctx", "grad", "needs", "schema"})


@dataclass(frozen=True)
class Traits:
    """What an op tells the framework about itself, as keywords of its class statement."""

    differentiable: bool = True
    """False: no gradient flows through the op."""
    promote: Callable[..., DType] | None = None
    """Gives the dtype to which mixed inputs are cast. Without it, mixed dtypes are refused."""
    kernel_dtype: str | None = None
    """The input that picks the kernel's dtype; by default the first."""
    linear_in: Sequence[str] = ()
    """Groups of inputs, as "X" or "X Y". When a whole group is known zeros, so are the outputs."""
    skips_zero: Sequence[str] = ()
    """Inputs of a binary op which, when they are known zeros, leave the other input unchanged."""
    moves: Literal["copies", "pads", "adds"] | None = None
    """Each element of a result is one of the floating inputs' elements; or else a filler, or a sum of them."""
    spectrum: Spectrum | None = None
    """The results are a decomposition, whose derivatives are taken to their limits where its values tie."""
    all_zeros: bool = False
    """The outputs are known zeros."""
    in_place: bool = False
    """`ops.<type>_` exists too, and writes the one result into the first input, an eager tensor."""
    pure: bool = True
    """False: the kernel has state or draws its own random numbers. Ask `Node.is_pure`, not this."""
    internal: bool = False
    """Only gradients or passes build the op. It can be called and loaded, but is not offered to users."""

    def __post_init__(self) -> None:
        for name in ("differentiable", "all_zeros", "in_place", "pure", "internal"):
            if not isinstance(value := getattr(self, name), bool):
                raise InvalidArgumentError(f"{name} is True or False, not {value!r}")
        for name in ("linear_in", "skips_zero"):
            if isinstance(value := getattr(self, name), str):
                raise InvalidArgumentError(f"{name} is a list: write {name}=[{value!r}]")
        if self.moves not in (None, "copies", "pads", "adds"):
            raise InvalidArgumentError(f"moves is 'copies', 'pads' or 'adds', not {self.moves!r}")
        if not isinstance(self.spectrum, Spectrum | None):
            raise InvalidArgumentError(f"spectrum takes an opdef.extend.Spectrum, not {self.spectrum!r}")
        if self.promote is not None and not callable(self.promote):
            raise InvalidArgumentError(f"promote is a function such as numpy.result_type, not {self.promote!r}")


@dataclass(eq=False, repr=False)
class OpSchema:
    type: str
    doc: str
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    attrs: dict[str, AttrField]
    traits: Traits
    declared_by: Any
    version: int = 1
    upgrades: dict[int, Callable[..., None]] = field(default_factory=dict)
    """For each older version, the function that brings a saved node to the next."""
    infer: Callable[..., Any] | None = None
    composite: Callable[..., Any] | None = None
    axis_rule: Callable[..., Any] | None = None
    batch_rule: Callable[..., Any] | None = None
    samples: dict[str, tuple[Callable[..., Any], bool]] = field(default_factory=dict)
    """Each function that yields sample calls, by its name, and whether it allows no other calls."""
    invariants: Callable[..., Any] | None = None
    rewrites: dict[str, Callable[..., Any]] = field(default_factory=dict)
    """Each rule by its name."""
    writers: dict[str, Callable[..., Any]] = field(default_factory=dict)
    """For each foreign format, a user's function that writes the op in it."""
    numpy: tuple[Callable[..., Any] | str, ...] = ()
    """The NumPy functions and ufuncs that build the op, or their full names."""
    grad_maker: Any = None
    kernels: list[Kernel] = field(default_factory=list)

    def __post_init__(self) -> None:
        if type(self.version) is not int or self.version < 1:
            raise InvalidArgumentError(f"an op's version is an integer from 1 up, not {self.version!r}")
        self._input_indices, self._output_indices = _indices(self.inputs), _indices(self.outputs)
        self._check_names()
        self._check_patterns()
        self._check_references()

    def __repr__(self) -> str:
        return f"<schema of {self.type}>"

    def __reduce__(self) -> tuple[Any, ...]:
        from opdef.core.registry import builtin_mark, find_op

        return find_op, (self.type, builtin_mark(self))

    def input_index(self, name: str) -> int:
        return self._input_indices[name] if name in self._input_indices else _refuse("input", self.inputs, name)

    def output_index(self, name: str) -> int:
        return self._output_indices[name] if name in self._output_indices else _refuse("output", self.outputs, name)

    @functools.cached_property
    def bodies(self) -> tuple[tuple[int, Body], ...]:
        """Each body slot, with its index. A node has the captured values there, and the graph among its attrs."""
        return tuple((index, cast("Body", slot)) for index, slot in enumerate(self.inputs) if slot.is_body)

    @functools.cached_property
    def is_builtin(self) -> bool:
        from opdef.core.registry import is_builtin

        return is_builtin(self.declared_by)

    @functools.cached_property
    def input_arguments(self) -> dict[str, int]:
        """The index of each input, by the names that a call may give it."""
        slots = reversed(list(enumerate(self.inputs)))
        return {name: index for index, slot in slots for name in (slot.arg, slot.python_name)}

    @functools.cached_property
    def positional_attrs(self) -> list[str]:
        return [name for name, attr in self.attrs.items() if not attr.keyword_only]

    @functools.cached_property
    def has_variadic_input(self) -> bool:
        return any(slot.variadic for slot in self.inputs)

    @functools.cached_property
    def has_shape_only_input(self) -> bool:
        return any(slot.shape_only for slot in self.inputs)

    @functools.cached_property
    def has_sizes_from_values(self) -> bool:
        return any(slot.from_values for slot in self.outputs)

    @functools.cached_property
    def has_plain_inputs(self) -> bool:
        """Whether each input is exactly one tensor."""
        return not any(slot.variadic or slot.optional for slot in self.inputs)

    @functools.cached_property
    def has_one_result(self) -> bool:
        return len(self.outputs) == 1 and not self.outputs[0].variadic and not self.outputs[0].optional

    @functools.cached_property
    def updating_outputs(self) -> tuple[tuple[Output, int], ...]:
        """Each output that updates a parameter, with the index of the input that holds it."""
        return tuple((slot, self.input_index(slot.updates.name)) for slot in self.outputs if slot.updates)

    @functools.cached_property
    def key_input(self) -> int | None:
        """The input that picks the kernel's dtype and takes part in promotion."""
        if self.traits.kernel_dtype:
            return self.input_index(self.traits.kernel_dtype)
        return next((i for i, slot in enumerate(self.inputs) if not slot.shape_only and not slot.optional), None)

    @functools.cached_property
    def dtype_groups(self) -> tuple[tuple[int, ...], ...]:
        """The inputs that share one dtype in a call, because they declare the same dtypes."""
        groups: dict[object, list[int]] = {}
        for index, slot in enumerate(self.inputs):
            alone = slot.dtype or slot.shape_only or slot.mixed_dtypes
            groups.setdefault(index if alone else frozenset(slot.dtypes), []).append(index)
        return tuple(map(tuple, groups.values()))

    @functools.cached_property
    def promoted_inputs(self) -> tuple[int, ...]:
        if not self.traits.promote:
            return ()
        return next(group for group in self.dtype_groups if self.key_input in group)

    @functools.cached_property
    def linear_groups(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(map(self.input_index, group.split())) for group in self.traits.linear_in)

    @functools.cached_property
    def result_type(self) -> Any:
        """The named tuple that a call returns when the op has several outputs."""
        make: Any = namedtuple
        return make(f"{self.declared_by.__name__}Result", [slot.arg for slot in self.outputs])

    def parse_attrs(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every attr in declared order: checked if given, else its default."""
        bodies = {slot.name: given[slot.name] for _, slot in self.bodies if slot.name in given} if self.bodies else {}
        for name in given:
            if name not in self.attrs and name not in bodies:
                hint = suggestion(name, self.attrs) if self.attrs else "; it has none"
                raise InvalidArgumentError(f"there is no attr {name!r}{hint}")
        parsed = {}
        for name, attr in self.attrs.items():
            if name not in given and attr.required:
                raise InvalidArgumentError(f"attr {name} is required")
            parsed[name] = attr.parse(given[name]) if name in given else attr.default
        return parsed | bodies if bodies else parsed

    def pack_inputs(self, values: Slots[Any]) -> list[Any]:
        """The positional arguments of a kernel, composite or InferShape function."""
        if self.has_plain_inputs and all(values):
            return [value for (value,) in values]
        return [slot.pack(group) for slot, group in zip(self.inputs, values, strict=True)]

    def unpack_outputs(self, result: Any, source: str) -> Slots[Any]:
        """What a kernel, composite or InferShape function returned, slot by slot."""
        if self.has_one_result and result is not None:
            return ((result,),)
        if len(self.outputs) == 1:
            result = (result,)
        elif not isinstance(result, tuple | list) or len(result) != len(self.outputs):
            names = ", ".join(slot.name for slot in self.outputs)
            raise InvalidArgumentError(f"{source} must return a tuple of {len(self.outputs)} values: {names}")
        for slot, value in zip(self.outputs, result, strict=True):
            if value is None and not slot.optional:
                raise InvalidArgumentError(f"{source} returned None for {slot.name}")
            if slot.variadic and not isinstance(value, tuple | list | None):
                raise InvalidArgumentError(f"{source} must return a list for the variadic {slot.name}")
        return tuple(slot.unpack(value) for slot, value in zip(self.outputs, result, strict=True))

    def _check_names(self) -> None:
        if not self.outputs:
            raise InvalidArgumentError("an op needs at least one Output")
        slots = [*self.inputs, *self.outputs]
        for name in RESERVED_NAMES & {*self.attrs, *(slot.python_name for slot in slots)}:
            raise InvalidArgumentError(f"{name!r} is reserved; give the slot or attr another name")
        for names in (
            [*(slot.arg for slot in self.inputs), *self.attrs],
            [slot.arg for slot in self.outputs],
        ):
            for name, count in Counter(names).items():
                if count > 1 or keyword.iskeyword(name) or not name.isidentifier() or name.startswith("_"):
                    raise InvalidArgumentError(
                        f"{name!r} is used twice or cannot be a Python name; give the slot another with arg=..."
                    )

    def _check_patterns(self) -> None:
        bound: set[str] = set()
        for slot in self.inputs:
            if not slot.pattern:
                continue
            seen = set(bound)
            for dim in slot.pattern.core:
                seen |= {str(dim)}
                for name in names_in([dim]) - seen:
                    raise InvalidArgumentError(f"input {slot.name} uses {name} in {dim} before anything binds it")
            if not slot.optional:
                bound |= slot.pattern.bound_names
        for output in self.outputs:
            for name in sorted(output.pattern.used_names - bound if output.pattern else ()):
                raise InvalidArgumentError(
                    f"output {output.name} uses {name!r}, which no required input binds; "
                    f"if its size depends on values, say from_values={name!r}"
                )
            for name in sorted(output.from_values & bound):
                raise InvalidArgumentError(f"an input binds {name!r}, so it cannot come from values in {output.name}")

    def _check_references(self) -> None:
        slots: list[Input | Output] = [*self.inputs, *self.outputs]
        for slot in slots:
            if isinstance(slot.dtype, DTypeRule):
                source = self.inputs[self.input_index(slot.dtype.source_name)]
                if source.optional or source.dtype:
                    raise InvalidArgumentError(
                        f"the dtype of {slot.name} must follow a required input that lists its dtypes"
                    )
        for output in self.outputs:
            if output.updates:
                self.input_index(output.updates.name)
            if output.pattern and output.dtype is None and not self.inputs:
                raise InvalidArgumentError(f"output {output.name} needs a dtype, as there is no input to follow")
        for name in [*self.traits.skips_zero, *" ".join(self.traits.linear_in).split()]:
            self.input_index(name)
        if spectrum := self.traits.spectrum:
            for name in spectrum.values, *spectrum.vectors:
                self.output_index(name)
        if self.traits.skips_zero and (
            len(self.inputs) != 2 or any(slot.optional or slot.variadic for slot in self.inputs)
        ):
            raise InvalidArgumentError("skips_zero needs two inputs, each one required tensor")
        if self.key_input is None and self.traits.promote:
            raise InvalidArgumentError("promote needs a required input")
        if self.key_input is not None and self.inputs[self.key_input].optional:
            raise InvalidArgumentError("kernel_dtype must name a required input")
        if self.traits.in_place:
            first = self.inputs[0] if self.inputs else None
            if not first or first.optional or first.variadic or self.outputs[1:] or self.outputs[0].variadic:
                raise InvalidArgumentError("in_place needs one output, and a first input that is one required tensor")


def _indices(slots: Sequence[Slot]) -> dict[str, int]:
    return {name: index for index, slot in enumerate(slots) for name in (slot.name, slot.python_name)}


def _refuse(kind: str, slots: Sequence[Slot], name: str) -> NoReturn:
    raise InvalidArgumentError(f"there is no {kind} {name!r}{suggestion(name, [slot.name for slot in slots])}")
