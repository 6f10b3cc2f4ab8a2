"""Schema Registry topics, against a small registry that can fail."""

import threading
from uuid import UUID

import click
import pytest

from tests.formats import schemas
from tests.formats.decoding import T, decode, encode, format_for, offer, rows, sources, tick
from tests.formats.schemas import AVRO_TRADE, AVRO_VALUES, avro, avro_record, proto_trade
from tests.support.ports import free_port
from tests.support.registry import SmallRegistry
from tests.support.waiting import wait_until
from tickstats._decode.protocol import LooseRecord
from tickstats._decode.registry import decoder as catalog
from tickstats._decode.registry.client import Awaited, SchemaName, Unusable, Usable

X = ("X", 12.34, T, 0)


@pytest.fixture
def no_doubt(monkeypatch):
    """The registry's first "not found" is believed."""
    monkeypatch.setattr(catalog, "DOUBT_S", 0)


def reading(registry, flags=""):
    return f"--schema-registry {registry.url} {flags}"


def held_because(decoder, messages, words):
    return wait_until(lambda: words in (held := offer(decoder, messages)).waiting and held)


def test_one_topic_may_mix_versions_and_encodings(registry):
    later = avro_record("Trade", size=["null", "int"], price="double", **{"instrument": "string"})
    later["fields"].append({"name": "timestamp", "type": "long"})
    messages = [
        registry.add(AVRO_TRADE) + avro(),
        registry.add(later)
        + avro(later, {"size": 5, "price": 2, "instrument": "X", "timestamp": T}),
        registry.add({"type": "object"}, "JSON") + encode(tick()),
        encode(tick()),
        None,
    ]
    decoded = decode(messages * 3, reading(registry))
    assert rows(decoded) == [X, ("X", 2, T, 5), *[("IBM.N", 12.3, T, 0)] * 2] * 3
    assert [refusal.reason for refusal in decoded.refusals] == ["null_value"] * 3
    assert len(registry.requests) == 3


def test_avro_with_references_under_a_mapping(registry):
    registry.add(AVRO_TRADE, subject="trade")
    batch = avro_record("Batch", rows={"type": "array", "items": "Trade"})
    frame = registry.add(batch, references=[("Trade", "trade")])
    inlined = avro_record("Batch", rows={"type": "array", "items": AVRO_TRADE})
    values = {"rows": [AVRO_VALUES, {**AVRO_VALUES, "instrument": ""}, AVRO_VALUES]}
    decoded = decode(
        [frame + avro(inlined, values)], reading(registry, "--each rows --dedupe timestamp")
    )
    assert (rows(decoded), len(decoded.refusals)) == ([X, X], 1)
    assert decoded.identities == [("X", T * 10**6 + 456_000)] * 2


@pytest.mark.parametrize(
    "schema", [schemas.PROTO_SERIALIZED, schemas.PROTO_TEXT], ids=["set", "text"]
)
def test_protobuf_needs_no_compiled_class(registry, schema):
    frame = registry.add(schema, "PROTOBUF")
    messages = [
        frame + schemas.AS_TRADE + proto_trade(size=5).SerializeToString(),
        frame + schemas.AS_TRADE + proto_trade(side="SELL").SerializeToString(),
        # Protobuf leaves a zero off the wire, and it is still a price.
        frame + schemas.AS_QUOTE + schemas.Quote(instrument="Q", timestamp=T).SerializeToString(),
        frame + b"\2\x0a",
        frame + schemas.AS_TRADE + b"\xff\xff",
    ]
    decoded = decode(messages, reading(registry, "--where side!=SELL --time-unit ms"))
    assert (rows(decoded), decoded.skipped) == ([("X", 12.34, T, 5), ("Q", 0, T, 0)], 1)
    assert [(each.place, each.reason) for each in decoded.refusals] == [
        (3, "malformed"),
        (4, "malformed"),
    ]


def test_protobuf_with_references(registry):
    registry.add(schemas.PROTO_SERIALIZED, "PROTOBUF", subject="market")
    text = 'syntax="proto3"; import "m.proto"; message Feed { repeated market.Trade all = 1; }'
    frame = registry.add(text, "PROTOBUF", references=[("m.proto", "market")])
    payload = schemas.Batch(trades=[proto_trade()] * 2).SerializeToString()
    assert rows(decode([frame + b"\0" + payload], reading(registry, "--each all"))) == [X, X]


def test_the_schema_may_be_named_in_a_header(registry):
    guid = UUID(int=7)
    registry.add(AVRO_TRADE, guid=guid)
    record = LooseRecord(avro(), record_headers=[("__value_schema_id", b"\1" + guid.bytes)])
    assert rows(decode([record], reading(registry))) == [X]


def test_what_can_never_be_read_is_refused_and_holds_nothing_back(registry, no_doubt):
    frame = registry.add(AVRO_TRADE)
    messages = [
        b"\0\0\0\0\x63" + avro(),
        registry.add("{not a schema") + avro(),
        registry.add("message {", "PROTOBUF") + b"\0",
        frame + avro()[:-3],
        frame + bytes(1_000_001),
        b"\0\xff\xff\xff\xff",
        frame + avro(),
    ]
    decoded = decode(messages, reading(registry))
    assert sources(decoded) == [6]
    reasons = [refusal.reason for refusal in decoded.refusals]
    assert reasons == [*["registry_framing"] * 3, "malformed", "too_large", "malformed"]
    assert "does not have schema 99" in decoded.refusals[0].detail


@pytest.mark.parametrize(
    ("status", "words"), [(503, "HTTP 503"), (404, "HTTP 404"), (403, "refuses the credentials")]
)
def test_an_outage_holds_back_only_from_the_first_unknown_schema(registry, status, words):
    known, new = registry.add(AVRO_TRADE) + avro(), registry.add(AVRO_TRADE) + avro()
    decoder = format_for(reading(registry)).decoder()
    wait_until(lambda: rows(offer(decoder, [known])))
    registry.failure = status
    held = held_because(decoder, [known, b"{", new, known, b"{"], words)
    assert (held.held_from, sources(held), len(held.refusals)) == (2, [0], 1)
    registry.failure = None
    assert wait_until(lambda: rows(offer(decoder, [new, known]))) == [X, X]


def test_nowhere_to_compile_a_schema_is_an_outage_too(registry, monkeypatch, tmp_path):
    frame = registry.add(schemas.PROTO_TEXT, "PROTOBUF")
    message = frame + schemas.AS_TRADE + proto_trade().SerializeToString()
    decoder = format_for(reading(registry)).decoder()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    assert held_because(decoder, [message], "cannot be compiled here").held_from == 0
    (tmp_path / "missing").mkdir()
    assert wait_until(lambda: rows(offer(decoder, [message]))) == [X]


def test_decoding_goes_on_while_the_registry_hangs(registry):
    message = registry.add(AVRO_TRADE) + avro()
    registry.answering.clear()
    decoder = format_for(reading(registry)).decoder()
    offer(decoder, [message])
    wait_until(lambda: registry.requests)
    for _ in range(50):
        held = offer(decoder, [tick(), message])
        assert (held.held_from, len(held.ticks)) == (1, 1)
    assert len(registry.requests) == 1
    registry.answering.set()
    assert wait_until(lambda: rows(offer(decoder, [message]))) == [X]


def test_a_registry_that_is_down_is_named_without_its_password():
    address = f"127.0.0.1:{free_port()}"
    format = format_for(f"--schema-registry http://user:hunter2@{address}")
    held = held_because(format.decoder(), [b"\0\0\0\0\1" + avro()], "gives no answer")
    assert address in held.waiting
    assert "hunter2" not in held.waiting + repr(format) + format.fingerprint()
    assert not format.is_native


def test_credentials_in_the_url_or_in_a_setting():
    with SmallRegistry(credentials=b"user:p@ss/word") as registry:
        message = registry.add(AVRO_TRADE) + avro()
        in_url = registry.url.replace("//", "//user:p%40ss%2Fword@")
        setting = "--schema-registry-setting basic.auth.user.info=user:p@ss/word"
        assert rows(decode([message], f"--schema-registry {in_url}")) == [X]
        assert rows(decode([message], reading(registry, setting))) == [X]
        wrong = format_for(reading(registry, f"{setting}2")).decoder()
        assert "Basic" not in held_because(wrong, [message], "refuses the credentials").waiting


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--schema-registry localhost:8081", "expected a URL"),
        ("--schema-registry http://user:hunter2/x@localhost", "percent-encoded"),
        ("--schema-registry http://localhost --schema-registry-setting hunter2", "KEY=VALUE"),
        ("--schema-registry http://localhost --schema-registry-setting a.b=hunter2", "a.b"),
        (
            "--schema-registry http://localhost --schema-registry-setting ssl.ca.location=/no",
            "refuses",
        ),
        ("--schema-registry-setting timeout=1", "needs --schema-registry"),
    ],
)
def test_wrong_settings_are_explained_without_their_values(flags, words):
    with pytest.raises(click.UsageError) as raised:
        format_for(flags)
    assert words in raised.value.message
    assert "hunter2" not in raised.value.message


def on_topic(topic, message):
    return LooseRecord(message, record_topic=topic)


def test_a_schema_that_is_denied_for_a_moment_is_only_lag(registry):
    message = registry.add(AVRO_TRADE) + avro()
    registry.denials = 2
    decoded = decode([message], reading(registry))
    assert (rows(decoded), decoded.refusals) == ([X], [])


def test_a_schema_that_turns_up_later_is_noticed_without_another_message(registry, no_doubt):
    format = format_for(reading(registry))
    refuser, other = format.decoder(), format.decoder(trade_ids=True)
    message = b"\0\0\0\0\1" + avro()
    wait_until(lambda: offer(refuser, [message]).refusals)
    assert other.recoveries() == 0
    registry.add(AVRO_TRADE)
    wait_until(lambda: other.recoveries() == 1, timeout=5)
    assert rows(offer(other, [message])) == rows(offer(refuser, [message])) == [X]


class Schemas:
    """A catalog on a clock of our own."""

    def __init__(self, registry):
        self.now_s = 0
        self.catalog = catalog.Catalog(format_for(reading(registry)).registry, lambda: self.now_s)

    def settled(self, *schema_ids):
        names = list(map(SchemaName, schema_ids))
        self.catalog.recoveries()
        list(map(self.catalog.look_up, names))
        wait_until(lambda: not self.catalog._wanted)
        return {type(self.catalog.look_up(name)) for name in names}


def test_made_up_ids_hold_a_partition_back_only_now_and_then(registry):
    seen = Schemas(registry)
    assert seen.settled(1) == {Awaited}
    seen.now_s += catalog.DOUBT_S
    assert seen.settled(1, 2) == {Unusable}
    seen.now_s += catalog.DOUBT_EVERY_S
    assert (seen.settled(1, 2), seen.settled(3)) == ({Unusable}, {Awaited})


def test_missing_schemas_are_asked_for_in_turn_at_a_bounded_rate(registry, no_doubt):
    seen = Schemas(registry)
    assert seen.settled(*range(1, 31)) == {Unusable}
    asked = len(registry.requests)
    for _ in range(30):
        registry.add(AVRO_TRADE)
    for second in (1, 2, 3):
        seen.now_s = second
        for _ in range(5):
            seen.settled()
        assert len(registry.requests) - asked == seen.catalog.recoveries() == 10 * second
    assert seen.settled(*range(1, 31)) == {Usable}


def test_an_outage_does_not_make_a_missing_schema_hold_a_partition_back(registry, no_doubt):
    seen = Schemas(registry)
    seen.settled(1)
    registry.failure, seen.now_s = 503, 1
    assert (seen.settled(1), len(registry.requests)) == ({Unusable}, 2)


PRICE_FIRST = avro_record("Trade", instrument="string", price="int", size="int", timestamp="long")
SIZE_FIRST = avro_record("Trade", instrument="string", size="int", price="int", timestamp="long")
SIZED = {"instrument": "X", "price": 100, "size": 2, "timestamp": T}


@pytest.mark.parametrize("denials", [0, 1])
def test_an_id_is_looked_up_in_its_topics_context(registry, denials):
    frame = registry.add(PRICE_FIRST, subject="plain-value")
    assert registry.add(SIZE_FIRST, subject="linked-value", context=":.other:") == frame
    registry.denials = denials
    decoder = format_for(reading(registry)).decoder()
    for topic, schema in [("linked", SIZE_FIRST), ("plain", PRICE_FIRST)]:
        record = on_topic(topic, frame + avro(schema, SIZED))
        assert wait_until(lambda r=record: rows(offer(decoder, [r]))) == [("X", 100, T, 2)]


def test_references_stay_in_their_schemas_context(registry):
    batch = avro_record("Batch", trade="Trade")
    for context, trade in [("", PRICE_FIRST), (":.other:", SIZE_FIRST)]:
        registry.add(trade, subject="trade", context=context)
        registry.add(batch, subject="batch", references=[("Trade", "trade")], context=context)
    feed = avro_record("Feed", batch="Batch")
    frame = registry.add(
        feed, subject="t-value", references=[("Batch", "batch")], context=":.other:"
    )
    inlined = avro_record("Feed", batch=avro_record("Batch", trade=SIZE_FIRST))
    record = on_topic("t", frame + avro(inlined, {"batch": {"trade": SIZED}}))
    assert rows(decode([record], reading(registry, "--each batch.trade"))) == [("X", 100, T, 2)]


def test_a_subject_need_not_be_named_after_the_topic(registry):
    registry.is_strict = True
    record = on_topic("trades", registry.add(AVRO_TRADE, subject="market.Trade") + avro())
    assert rows(decode([record], reading(registry))) == [X]


def test_ever_new_schema_ids_are_got_through_in_bounded_memory(registry, monkeypatch, no_doubt):
    monkeypatch.setattr(catalog, "MAX_SCHEMAS", 20)
    monkeypatch.setattr(catalog, "MAX_WANTED", 5)
    decoder = format_for(reading(registry)).decoder()
    waiting = [b"\0" + schema_id.to_bytes(4) + b"?" for schema_id in range(1, 51)]
    refused = []

    def offer_the_rest():
        decoded = offer(decoder, waiting)
        refused.extend(decoded.refusals)
        del waiting[: decoded.held_from]
        return not waiting

    wait_until(offer_the_rest)
    assert len(refused) == 50
    assert len(decoder._catalog._answers) == 20
    wait_until(lambda: "schemas" not in [thread.name for thread in threading.enumerate()])
