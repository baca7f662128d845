"""The protobuf messages of a legacy graph, described here so that neither Paddle nor protoc is needed."""

from __future__ import annotations

from typing import Any

from opdef.core.errors import PreconditionNotMetError

try:
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory
except ImportError as error:
    raise PreconditionNotMetError("Paddle models need the protobuf library: pip install protobuf") from error

DecodeError = message.DecodeError

# Each field is "number name type"; ! marks it required and * repeated. Enums travel as int32. Fields
# that neither running nor writing a model needs are left out, and skipped when a file has them.
_MESSAGES = {
    "ProgramDesc": "1 blocks BlockDesc*; 4 version Version",
    "Version": "1 version int64",
    "BlockDesc": "1 idx int32!; 2 parent_idx int32!; 3 vars VarDesc*; 4 ops OpDesc*",
    "OpDesc": "1 inputs Slot*; 2 outputs Slot*; 3 type string!; 4 attrs Attr*",
    "Slot": "1 parameter string!; 2 arguments string*",
    "Attr": "1 name string!; 2 type int32!; 3 i int32; 4 f float; 5 s string; 6 ints int32*; 7 floats float*; "
    "8 strings string*; 10 b bool; 11 bools bool*; 12 block_idx int32; 13 l int64; 14 blocks_idx int32*; "
    "15 longs int64*; 16 float64s double*; 17 var_name string; 18 vars_name string*; 19 float64 double; "
    "20 scalar Scalar; 21 scalars Scalar*",
    "Scalar": "1 type int32!; 2 b bool; 3 i int64; 4 r double; 5 c Complex",
    "Complex": "1 r double!; 2 i double!",
    "VarDesc": "1 name string!; 2 type VarType!; 3 persistable bool; 4 need_check_feed bool; 5 is_parameter bool; "
    "6 stop_gradient bool",
    "VarType": "1 type int32!; 3 lod_tensor LoDTensorDesc",
    "LoDTensorDesc": "1 tensor TensorDesc!; 2 lod_level int32",
    "TensorDesc": "1 data_type int32!; 2 dims int64*",
}


def _message_classes() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    labels = {"!": field.LABEL_REQUIRED, "*": field.LABEL_REPEATED}
    file = descriptor_pb2.FileDescriptorProto(name="legacy_paddle.proto", syntax="proto2")
    for name, fields in _MESSAGES.items():
        described = file.message_type.add(name=name)
        for number, field_name, marked in map(str.split, fields.split(";")):
            kind = marked.rstrip("!*")
            added = described.field.add(
                name=field_name, number=int(number), label=labels.get(marked[-1], field.LABEL_OPTIONAL)
            )
            if kind in _MESSAGES:
                added.type, added.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


_CLASSES = _message_classes()
ProgramDesc = _CLASSES["ProgramDesc"]
TensorDesc = _CLASSES["TensorDesc"]
