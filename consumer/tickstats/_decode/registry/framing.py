"""Which schema a record names: in its first bytes, or in a header."""

from uuid import UUID

from tickstats._decode.protocol import Record

SchemaName = int | UUID

_HEADER = "__value_schema_id"
_ID_BYTES = 5  # 0, then a positive 32-bit id
_GUID_BYTES = 17  # 1, then a UUID


def unframe(record: Record, value: bytes) -> tuple[SchemaName | None, bytes]:
    """The schema's name, if there is one, and the bytes that follow it."""
    framed = value
    for key, header in record.headers() or ():
        if key == _HEADER and header:
            framed = header + value
    if len(framed) >= _ID_BYTES and framed[0] == 0 and framed[1] < 0x80:
        return int.from_bytes(framed[1:_ID_BYTES]), framed[_ID_BYTES:]
    if len(framed) >= _GUID_BYTES and framed[0] == 1:
        return UUID(bytes=framed[1:_GUID_BYTES]), framed[_GUID_BYTES:]
    return None, value


def reframe(payload: bytes) -> bytes:
    """Confluent's deserializers want a frame. Each of ours knows one schema, so any id does."""
    return bytes(_ID_BYTES) + payload
