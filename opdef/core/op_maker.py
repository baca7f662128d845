"""OpMaker: the class whose body declares an op."""

import dataclasses
import inspect
import typing
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from opdef.core.attrs import REQUIRED, AttrField, AttrSpec
from opdef.core.call import call_op
from opdef.core.errors import InvalidArgumentError, OpdefError, suggestion
from opdef.core.numpy_hooks import NumpyName, numpy_names
from opdef.core.registry import find_op, is_builtin, register_op
from opdef.core.schema import OpSchema, Traits
from opdef.core.slots import Input, Output, Slot


class OpMaker:
    """Declares an op: `class Cube(OpMaker, type="cube")`, with a line for each slot and attr.

    A subclass without a `type` registers nothing, and passes its slots, attrs and traits on to its
    own subclasses. `replace=True` takes the place of another op of the same type. Raise `version`
    when saved nodes would change their meaning, and convert them with `@opdef.upgrade`. With
    `numpy=np.cbrt`, that NumPy function builds the op when it is given variables. The other keywords are the
    op's traits: `differentiable`, `promote`, `kernel_dtype`, `linear_in`, `moves`, `spectrum`, `in_place`, `pure`
    and `internal`.
    """

    schema: ClassVar[OpSchema]
    _traits: ClassVar[Traits] = Traits()

    def __init_subclass__(
        cls,
        *,
        type: str | None = None,
        version: int = 1,
        replace: bool = False,
        numpy: NumpyName | Sequence[NumpyName] = (),
        **traits: Any,
    ) -> None:
        try:
            cls._traits = _with_traits(cls._traits, traits)
            if type is not None:
                cls.schema = read_schema(cls, type, version)
                cls.schema.numpy = numpy_names(numpy, is_builtin(cls))
                register_op(cls.schema, replace)
            elif numpy:
                raise InvalidArgumentError("numpy is not passed on to subclasses, so it needs a type beside it")
        except OpdefError as error:
            raise error.at(type, None) from error.__cause__

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise InvalidArgumentError(f"an op has no instances: apply it with {type(self).__name__}.call(...)")

    @classmethod
    def call(cls, /, *args: Any, **kwargs: Any) -> Any:
        """Apply the op to its inputs, then its attrs. Several outputs come as a named tuple."""
        return call_op(schema_of(cls), *args, **kwargs)


OpReference: TypeAlias = type[OpMaker] | str
"""An op's class, or the type under which it is registered."""


def schema_of(op: OpReference) -> OpSchema:
    if isinstance(op, str):
        return find_op(op)
    if not isinstance(op, type) or not issubclass(op, OpMaker) or "schema" not in vars(op):
        raise InvalidArgumentError(f"{op!r} is not an op: give a class Name(OpMaker, type='name'), or an op's type")
    return op.schema


def _with_traits(inherited: Traits, given: Mapping[str, Any]) -> Traits:
    known = [field.name for field in dataclasses.fields(Traits)]
    for name in given.keys() - known:
        raise InvalidArgumentError(
            f"OpMaker has no keyword {name!r}{suggestion(name, [*known, 'type', 'version', 'replace', 'numpy'])}"
        )
    return dataclasses.replace(inherited, **given)


def read_schema(cls: type[OpMaker], op_type: str, version: int = 1) -> OpSchema:
    if not isinstance(op_type, str) or not op_type.isidentifier():
        raise InvalidArgumentError(f"an op type must be a Python identifier, not {op_type!r}")
    members = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
    try:
        annotations = typing.get_type_hints(cls, include_extras=True)
    except NameError as error:
        raise InvalidArgumentError(f"an attr's annotation cannot be read: {error}") from None
    for name, value in members.items():
        if isinstance(value, tuple) and len(value) == 1 and isinstance(value[0], Slot | AttrSpec):
            raise InvalidArgumentError(f"the line that declares {name} ends in a comma, which makes it a tuple")
        if type(value).__module__ == "pydantic.fields":
            raise InvalidArgumentError(f"declare attr {name} with opdef.Attr, which takes the constraints of Field")
        if isinstance(value, AttrSpec) and name not in annotations:
            raise InvalidArgumentError(f"attr {name} needs a type, as in `{name}: float = Attr(...)`")
        if isinstance(value, Slot) and value.python_name != name:
            raise InvalidArgumentError(f"{name} and {value.python_name} are one object; declare each slot by itself")
    attrs = {}
    for name, annotation in annotations.items():
        if isinstance(annotation, Slot | AttrSpec):
            raise InvalidArgumentError(f"{name} is declared with a colon in place of `=`")
        value = members.get(name, REQUIRED)
        if typing.get_origin(annotation) is not ClassVar and not isinstance(value, Slot):
            attrs[name] = AttrField(name, annotation, value if isinstance(value, AttrSpec) else AttrSpec(value))
            # Building every built-in validator would double the time of `import opdef`; generating schema/ does it.
            if not is_builtin(cls):
                attrs[name].verify()
    return OpSchema(
        type=op_type,
        doc=inspect.cleandoc(cls.__doc__ or ""),
        inputs=tuple(value for value in members.values() if isinstance(value, Input)),
        outputs=tuple(value for value in members.values() if isinstance(value, Output)),
        attrs=attrs,
        traits=cls._traits,
        declared_by=cls,
        version=version,
    )
