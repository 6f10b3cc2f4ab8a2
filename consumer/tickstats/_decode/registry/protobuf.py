"""Protobuf messages as plain values, through classes built from the registry's descriptors."""

import base64
import io
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry import RegisteredSchema, Schema
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from tickstats._decode.times import Nanoseconds

GetVersion = Callable[[str, int, bool, str], RegisteredSchema]

_COMPILE_TIMEOUT_S = 30
_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")
_BUILT_IN_FOLDERS = ("google/", "confluent/")
_MAX_DECIMAL_BYTES = 64  # turning a long integer into a decimal takes quadratic time
_WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")


def reframe(payload: bytes) -> bytes:
    """Confluent's deserializers want a frame. Each of ours knows one schema, so any id does."""
    return bytes(5) + payload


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


def message_types(schema: Schema, get_version: GetVersion) -> list[Any]:
    """The descriptors of the schema's top-level messages, in the order of their declaration."""
    files = _Files(get_version)
    writer = files.add("tickstats/writer.proto", schema)
    # A pool of its own, since the versions of one schema share their names.
    pool = descriptor_pool.DescriptorPool()
    for file in files.in_order.values():
        pool.Add(file)
    by_name = pool.FindFileByName(writer.name).message_types_by_name
    return [by_name[message.name] for message in writer.message_type]


class _Files:
    def __init__(self, get_version: GetVersion) -> None:
        self._get_version = get_version
        self.in_order: dict[str, FileDescriptorProto] = {}  # each after those that it imports

    def add(self, name: str, schema: Schema) -> FileDescriptorProto:
        for reference in schema.references or ():
            self._add_reference(reference)
        text = schema.schema_str or ""
        if "{" in text or ";" in text:  # not every registry honours format=serialized
            for imported in _IMPORT.findall(text):
                self._add_built_in(imported)
            file = self._compile(text)
        else:
            file = FileDescriptorProto.FromString(base64.b64decode(text))
            for imported in file.dependency:
                self._add_built_in(imported)
        file.name = name
        self.in_order[name] = file
        return file

    def _add_reference(self, reference: Any) -> None:
        if reference.name not in self.in_order:
            found = self._get_version(reference.subject, reference.version, True, "serialized")
            self.add(reference.name, found.schema)

    def _add_built_in(self, name: str) -> None:
        """Registries take these as known. Importing Confluent's deserializer has loaded them."""
        if name in self.in_order or not name.startswith(_BUILT_IN_FOLDERS):
            return
        file = FileDescriptorProto()
        descriptor_pool.Default().FindFileByName(name).CopyToProto(file)
        for imported in file.dependency:
            self._add_built_in(imported)
        self.in_order[name] = file

    def _compile(self, text: str) -> FileDescriptorProto:
        with tempfile.TemporaryDirectory(prefix="tickstats-") as folder:
            known = FileDescriptorSet(file=self.in_order.values())
            Path(folder, "known").write_bytes(known.SerializeToString())
            Path(folder, "schema.proto").write_text(text, encoding="utf-8")
            # `-m grpc_tools.protoc` would put its own copies of Google's files before ours.
            program = "import sys, grpc_tools.protoc as p; sys.exit(p.main(sys.argv))"
            flags = ["-I.", "--descriptor_set_in=known", "--descriptor_set_out=out", "schema.proto"]
            protoc = subprocess.run(
                [sys.executable, "-c", program, *flags],
                cwd=folder,
                capture_output=True,
                text=True,
                timeout=_COMPILE_TIMEOUT_S,
            )
            if protoc.returncode != 0:
                raise ValueError(protoc.stderr.strip().rpartition("\n")[2])
            return FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file[0]
