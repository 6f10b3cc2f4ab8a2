"""What Confluent's serializers write through a real registry, we read."""

import json

import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from tests.formats import schemas
from tests.formats.decoding import T, decode, rows, tick
from tests.support.registry import real_registry
from tickstats._decode.protocol import LooseRecord

BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
X = ("X", 12.34, T, 0)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with real_registry(tmp_path_factory.mktemp("registry")) as url:
        yield url


@pytest.fixture
def client(url):
    with SchemaRegistryClient({"url": url}) as client:
        yield client


def written(serializer, topic, message):
    return serializer(message, SerializationContext(topic, "value"))


def test_avro_whose_schema_evolves(url, client):
    first = schemas.AVRO_TRADE
    size = {"name": "size", "type": ["null", "double"], "default": None}
    second = {**first, "fields": [size, *first["fields"]]}
    values = {**schemas.AVRO_VALUES, "size": 5}
    messages = [
        written(AvroSerializer(client, json.dumps(schema), conf=BY_TOPIC), "avro", values)
        for schema in (first, second, first)
    ]
    for topic in ("avro", "a-topic-without-a-subject"):
        records = [LooseRecord(message, record_topic=topic) for message in messages]
        assert rows(decode(records, f"--schema-registry {url}")) == [X, ("X", 12.34, T, 5), X]


def test_protobuf_registered_as_a_descriptor(url, client):
    serializer = ProtobufSerializer(schemas.Batch, client, conf=BY_TOPIC)
    message = written(serializer, "proto", schemas.Batch(trades=[schemas.proto_trade()] * 2))
    assert rows(decode([message], f"--schema-registry {url} --each trades")) == [X, X]


def test_protobuf_registered_as_text_as_java_producers_do(url, client):
    schema_id = client.register_schema("text-value", Schema(schemas.PROTO_TEXT, "PROTOBUF"))
    payload = schemas.AS_TRADE + schemas.proto_trade().SerializeToString()
    message = b"\0" + schema_id.to_bytes(4) + payload
    assert rows(decode([message], f"--schema-registry {url}")) == [X]


def test_json_schema(url, client):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "T", "type": "object"}
    message = written(JSONSerializer(json.dumps(schema), client, conf=BY_TOPIC), "json", tick())
    assert rows(decode([message], f"--schema-registry {url}")) == [("IBM.N", 12.3, T, 0)]


def test_an_unknown_schema_is_refused(url):
    (refusal,) = decode([b"\0\0\1\0\0" + schemas.avro()], f"--schema-registry {url}").refusals
    assert "does not have schema 65536" in refusal.detail
