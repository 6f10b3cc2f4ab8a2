"""Protobuf messages as plain values, through classes built from the registry's descriptors."""

import io
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cache
from typing import Any

from confluent_kafka.schema_registry import Schema
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import message_factory

from tickstats._decode.registry.descriptors import GetVersion, message_types
from tickstats._decode.registry.framing import reframe
from tickstats._decode.times import Nanoseconds

_MAX_DECIMAL_BYTES = 64  # turning a long integer into a decimal takes quadratic time
_WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")


def protobuf_deserializer(schema: Schema, get_version: GetVersion) -> Callable[[bytes], object]:
    top_level_types = message_types(schema, get_version)

    @cache  # bounded by the schema's message types, since a failure is not kept
    def for_message_type(indexes: tuple[int, ...]) -> Any:
        types = top_level_types
        for index in indexes:
            if not 0 <= index < len(types):
                raise ValueError("it names a message type that the schema does not have")
            chosen = types[index]
            types = list(chosen.nested_types)
        return ProtobufDeserializer(message_factory.GetMessageClass(chosen))

    def deserialize(payload: bytes) -> object:
        framed = reframe(payload)
        return _plain(for_message_type(_message_indexes(framed))(framed))

    return deserialize


def _message_indexes(framed: bytes) -> tuple[int, ...]:
    """The place of the message's type in its file, then among nested types."""
    schema_id = SchemaId("PROTOBUF")
    schema_id.from_bytes(io.BytesIO(framed[:256]))
    return tuple(schema_id.message_indexes or (0,))


def _decimal(message: Any) -> object:
    if len(message.value) > _MAX_DECIMAL_BYTES:
        return message.value
    return Decimal(f"{int.from_bytes(message.value, signed=True)}e{-message.scale}")


_SCALARS: dict[str, Callable[[Any], object]] = {
    "google.protobuf.Timestamp": lambda time: Nanoseconds(time.seconds * 10**9 + time.nanos),
    "confluent.type.Decimal": _decimal,
    "google.type.Money": lambda money: Decimal(f"{money.units * 10**9 + money.nanos}e-9"),
    "google.type.Decimal": lambda decimal: decimal.value,
    **{f"google.protobuf.{kind}Value": lambda wrapper: wrapper.value for kind in _WRAPPED},
}


def _plain(message: Any) -> object:
    """As dicts and lists. Unlike Protobuf's JSON, a zero is there and a decimal is a number."""
    descriptor = message.DESCRIPTOR
    if scalar := _SCALARS.get(descriptor.full_name):
        return scalar(message)
    return {
        field.name: _plain_field(field, getattr(message, field.name))
        for field in descriptor.fields
        if not field.has_presence or message.HasField(field.name)
    }


def _plain_field(field: Any, value: Any) -> object:
    if not field.is_repeated:
        return _plain_value(field, value)
    if isinstance(value, Mapping):
        value_field = field.message_type.fields_by_name["value"]
        return {str(key): _plain_value(value_field, item) for key, item in value.items()}
    return [_plain_value(field, item) for item in value]


def _plain_value(field: Any, value: Any) -> object:
    if field.message_type is not None:
        return _plain(value)
    if field.enum_type is not None and (known := field.enum_type.values_by_number.get(value)):
        return known.name
    return value
