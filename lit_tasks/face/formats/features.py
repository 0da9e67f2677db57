"""Protocol buffers that map names to lists of values, as TensorFlow's and OneFlow's records do."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError

from lit_tasks.core.data.packs import DamagedRecord


@cache
def message_classes(kinds: tuple[str, ...]) -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="features.proto", syntax="proto3")

    def add(name: str, fields: dict[str, str], repeated: bool = False) -> None:
        message = file.message_type.add(name=name)
        for number, (field_name, kind) in enumerate(fields.items(), start=1):
            label = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL"
            nested = kind[0].isupper()
            kind_of_field = {"type_name": kind} if nested else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field_name, number=number, label=label, **kind_of_field)

    for kind in kinds:
        add(f"ListOf{kind}", {"values": kind}, repeated=True)
    add("Feature", {f"of_{kind}": f"ListOf{kind}" for kind in kinds})
    add("Entry", {"name": "string", "feature": "Feature"})
    add("Features", {"entries": "Entry"}, repeated=True)
    add("Example", {"features": "Features"})
    return message_factory.GetMessages([file])


def parse_features(data: bytes, kinds: tuple[str, ...], wrapped: bool) -> dict[str, Any]:
    """The values by name.

    Args:
        data: One message.
        kinds: The scalar type of each field of a feature, by field number from 1.
        wrapped: Whether the map lies in a further message, as in TensorFlow's ``Example``.
    """
    try:
        message = message_classes(kinds)["Example" if wrapped else "Features"].FromString(data)
    except DecodeError:
        raise DamagedRecord("it is no valid message") from None
    entries = (message.features if wrapped else message).entries
    return {e.name: field.values for e in entries for _, field in e.feature.ListFields()}


def first_value(features: dict[str, Any], name: str, kind: type) -> Any:
    values = features.get(name)
    if not values or not isinstance(values[0], kind):
        raise DamagedRecord(f"it has no {name} of type {kind.__name__}, only {sorted(features)}")
    return values[0]
