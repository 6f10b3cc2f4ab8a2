"""Schemas and framed messages for the registry tests."""

import base64
import io
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import fastavro
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from google.protobuf import descriptor_pool, message_factory, text_format, timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from tests.formats.decoding import T

MOMENT = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=T, microseconds=456)
CENTS = {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2}
MICROS = {"type": "long", "logicalType": "timestamp-micros"}


def avro_record(name, **fields):
    listed = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


AVRO_TRADE = avro_record("Trade", instrument="string", price=CENTS, timestamp=MICROS)
AVRO_VALUES = {"instrument": "X", "price": Decimal("12.34"), "timestamp": MOMENT}


def avro(schema=AVRO_TRADE, values=AVRO_VALUES):
    written = io.BytesIO()
    fastavro.schemaless_writer(written, schema, values)
    return written.getvalue()


PROTO_TEXT = """
syntax = "proto3";
package market;
import "google/protobuf/timestamp.proto";
import "confluent/type/decimal.proto";
message Trade {
  enum Side { BUY = 0; SELL = 1; }
  string instrument = 1;
  confluent.type.Decimal price = 2;
  google.protobuf.Timestamp timestamp = 3;
  double size = 4;
  Side side = 5;
}
message Batch {
  message Quote { string instrument = 1; double amount = 2; int64 timestamp = 3; }
  repeated Trade trades = 1;
}
"""
PROTO_FILE = text_format.Parse(
    """
    name: "market.proto" package: "market" syntax: "proto3"
    dependency: ["google/protobuf/timestamp.proto", "confluent/type/decimal.proto"]
    message_type { name: "Trade"
      enum_type { name: "Side" value { name: "BUY" number: 0 } value { name: "SELL" number: 1 } }
      field { name: "instrument" number: 1 type: TYPE_STRING }
      field { name: "price" number: 2 type_name: ".confluent.type.Decimal" }
      field { name: "timestamp" number: 3 type_name: ".google.protobuf.Timestamp" }
      field { name: "size" number: 4 type: TYPE_DOUBLE }
      field { name: "side" number: 5 type: TYPE_ENUM type_name: ".market.Trade.Side" } }
    message_type { name: "Batch"
      nested_type { name: "Quote"
        field { name: "instrument" number: 1 type: TYPE_STRING }
        field { name: "amount" number: 2 type: TYPE_DOUBLE }
        field { name: "timestamp" number: 3 type: TYPE_INT64 } }
      field { name: "trades" number: 1 label: LABEL_REPEATED type_name: ".market.Trade" } }
    """,
    FileDescriptorProto(),
)
PROTO_SERIALIZED = base64.b64encode(PROTO_FILE.SerializeToString()).decode()

_pool = descriptor_pool.DescriptorPool()
for _serialized in (timestamp_pb2.DESCRIPTOR.serialized_pb, decimal_pb2.DESCRIPTOR.serialized_pb):
    _pool.AddSerializedFile(_serialized)
_pool.Add(PROTO_FILE)
Trade, Batch, Quote = (
    message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"market.{name}"))
    for name in ("Trade", "Batch", "Batch.Quote")
)
# After the schema's id comes the path to the message's type: a count, then indexes, all zigzagged.
AS_TRADE, AS_BATCH, AS_QUOTE = b"\0", b"\2\2", b"\4\2\0"


def proto_trade(**changes):
    seconds, milliseconds = divmod(T, 1_000)
    return Trade(
        instrument="X",
        price={"value": (1234).to_bytes(2), "scale": 2},
        timestamp={"seconds": seconds, "nanos": milliseconds * 10**6 + 456},
        **changes,
    )
