"""Builds a Protobuf schema's types from what the registry holds: a descriptor, or .proto text."""

import base64
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry import RegisteredSchema, Schema
from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

GetVersion = Callable[[str, int, bool, str], RegisteredSchema]

_COMPILE_TIMEOUT_S = 30
_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")
_BUILT_IN_FOLDERS = ("google/", "confluent/")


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
