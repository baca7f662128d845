"""The structure of formats 1 and 2, which adds bodies. Every later release must read what these models accept."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, WithJsonSchema

from opdef.core.dtypes import BY_NAME, DType
from opdef.core.errors import InvalidArgumentError, suggestion
from opdef.core.limits import MAX_RANK, MAX_SIZE
from opdef.core.meta import as_shape
from opdef.files.json_format.values import as_integers
from opdef.graph.variable import Kind

FORMAT_NAME = "opdef"
FORMAT_VERSION = 2


def _dtype(name: object) -> DType:
    if not isinstance(name, str) or name not in BY_NAME:
        raise InvalidArgumentError(f"{name!r} is not a dtype{suggestion(name, BY_NAME)}")
    return BY_NAME[name]


def _name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise InvalidArgumentError(f"a name is a non-empty string, not {name!r}")
    return name


def _version(number: object) -> object:
    if isinstance(number, bool):
        raise InvalidArgumentError(f"expected an integer, not {str(number).lower()}")
    return as_integers(number)


NAME_SCHEMA = {"type": "string", "minLength": 1}
_DIM = {"type": ["integer", "string", "null"], "minimum": -1, "maximum": MAX_SIZE, "minLength": 1}
_WHOLE = BeforeValidator(_version)

Name: TypeAlias = Annotated[str, PlainValidator(_name), WithJsonSchema(NAME_SCHEMA)]
Names: TypeAlias = Annotated[
    list[Name],
    BeforeValidator(lambda names: [names] if isinstance(names, str) else names),
    WithJsonSchema({"type": ["string", "array"], "minLength": 1, "items": NAME_SCHEMA}),
]
DTypeName: TypeAlias = Annotated[DType, PlainValidator(_dtype), WithJsonSchema({"enum": list(BY_NAME)})]
Dims: TypeAlias = Annotated[
    tuple[Any, ...],
    PlainValidator(lambda dims: as_shape(as_integers(dims))),
    WithJsonSchema({"type": "array", "items": _DIM, "maxItems": MAX_RANK}),
]


class Entry(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True)

    comment: str = Field(default="", description="For the reader of the file. Loading ignores it.")


class VarEntry(Entry):
    """A variable. One that an op writes need not be listed; if it is, inference must agree with it."""

    name: Name
    kind: Kind | None = Field(
        default=None, description="If left out: constant if it has a value, result if written and not fed, else data."
    )
    dtype: DTypeName | None = Field(default=None, description="If left out: inferred, or float32 for data.")
    shape: Dims | None = Field(
        default=None, description='Sizes, expressions such as "2*B", and null or -1 for unknown.'
    )
    value: Any = Field(default=None, description="Of a constant or parameter: a number, or nested lists of them.")
    tensor: Name | None = Field(
        default=None, description="In place of a value: the name of an array in the tensor file."
    )


class OpEntry(Entry):
    """An operator. Slots map to a variable's name, or to a list of them."""

    type: Name
    builtin: bool | None = Field(
        default=None, description="Tells a built-in op from a user's of the same type. If left out, the user's wins."
    )
    version: Annotated[int, Field(ge=1), _WHOLE] = Field(
        default=1, description="The version of the op for which the node was written."
    )
    inputs: dict[str, Names] = {}
    outputs: dict[str, Names] = {}
    attrs: dict[str, Any] = {}
    bodies: dict[str, Annotated[int, Field(ge=1), _WHOLE]] = Field(
        default={}, description="For each body slot, the position of its block. Inputs list what it captures."
    )
    ties_settled: bool = Field(
        default=False, description="A later `limit_at_ties` node warns of ties in place of this one."
    )
    gradient_of: Name | None = Field(
        default=None, description="Marks a backward node, and says what it is the gradient of."
    )


class BlockEntry(Entry):
    """Variables, and operators in any order."""

    vars: list[VarEntry] = []
    ops: list[OpEntry] = []


class BodyEntry(BlockEntry):
    """A block that one operator holds. Its names are its own, and it reads nothing but its data."""

    feed: Names | None = Field(
        default=None, description="The arguments, then what is captured; if left out, in the order of vars."
    )
    fetch: Names = Field(description="What it returns.")


class TensorFile(Entry):
    """The NumPy .npz archive that holds the tensors."""

    file: str = Field(pattern=r"^[^/\\\x00]*[^/\\\x00.]$", description="Its name, in the folder of this document.")
    sha256: str = Field(pattern=r"^[0-9a-fA-F]{64}$")


class Document(Entry):
    """Variables and operators, with the names to feed and to fetch."""

    model_config = ConfigDict(title="opdef program")

    json_schema: str = Field(default="", alias="$schema", description="For editors. Loading ignores it.")
    format: Literal["opdef"]
    version: Annotated[Literal[1, 2], _WHOLE] = Field(description="Of the file format. Bodies need 2.")
    tensors: TensorFile | None = None
    feed: Names | None = Field(default=None, description="All the data variables; if left out, in the order of vars.")
    fetch: Names = Field(default=[], description="What a run computes by default.")
    blocks: list[BlockEntry] = Field(min_length=1, description="The program, and then the bodies.")
