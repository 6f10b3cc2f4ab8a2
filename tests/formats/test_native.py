"""Our own format, on the topic and in a request's body."""

import contextlib
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.decoding import (
    T_TEXT,
    T,
    decode,
    encode,
    events,
    offer,
    refusals,
    rows,
    sides,
    sources,
    tick,
)
from tickstats import SlidingWindow
from tickstats._decode.format import Format
from tickstats._decode.messages import MAX_MESSAGE_BYTES
from tickstats._decode.posted import NotAnObject, parse_posted
from tickstats._decode.protocol import LooseRecord
from tickstats._decode.values import BadField
from tickstats._ticks import Amendment, Tick

USUAL = ("IBM.N", 12.3, T, 0.0)


def spelt(field, text):
    """A tick with one value written exactly so."""
    return encode(tick(**{field: "@"})).replace(b'"@"', text)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (tick(), USUAL),
        (tick(size=5, venue={"a": [1]}), ("IBM.N", 12.3, T, 5)),
        (tick(size="0.5"), ("IBM.N", 12.3, T, 0.5)),
        (tick(size=None, price=None, trade_id=[1]), USUAL),
        (tick(instrument="日経225"), ("日経225", 12.3, T, 0)),
        (tick(instrument="é" * 256), ("é" * 256, 12.3, T, 0)),
        (tick(instrument=" a/b\n"), (" a/b\n", 12.3, T, 0)),
        (tick(amount=0), ("IBM.N", 0, T, 0)),
        (tick(amount="-37.63"), ("IBM.N", -37.63, T, 0)),
        (tick(amount="+.5"), ("IBM.N", 0.5, T, 0)),
        (tick(amount="1e-0000001"), ("IBM.N", 0.1, T, 0)),
        (tick(amount=-1e100), ("IBM.N", -1e100, T, 0)),
        (tick(amount=10**30), ("IBM.N", 1e30, T, 0)),
        (tick(timestamp=f"{T_TEXT}Z"), USUAL),
        (tick(timestamp=T * 1000 + 999), USUAL),
        (spelt("timestamp", b"1700000000.1239999999"), USUAL),
        ({"instrument": "IBM.N", "price": 12.3, "timestamp": T}, USUAL),
        (tick(bid=float("nan")), USUAL),
        (b"\xef\xbb\xbf" + encode(tick()), USUAL),
    ],
)
def test_accepted_on_the_topic_and_in_a_body(message, expected):
    assert rows(decode([message])) == [expected]
    posted = parse_posted(message if isinstance(message, bytes) else encode(message))
    assert rows(decode([posted.message])) == [expected]


BAD_FIELDS = [
    (tick(instrument=None), "missing_field", "instrument: missing"),
    (tick(instrument=""), "bad_field", "instrument: must not be empty"),
    (tick(instrument="x" * 257), "bad_field", "instrument: has 257 characters"),
    (tick(instrument="x" * 900_000), "bad_field", "instrument: has 900000 characters"),
    (tick(instrument=7), "bad_field", "instrument: must be text, not 7"),
    (tick(instrument=1.5), "bad_field", "instrument: must be text"),
    (tick(instrument="\ud800"), "bad_field", "instrument: has a lone surrogate"),
    (tick(amount=None), "missing_field", "amount: missing"),
    (tick(amount=True), "bad_field", "amount: must be a number, not true"),
    (tick(amount=[1]), "bad_field", "amount: must be a number, not an array"),
    (tick(amount=float("nan")), "bad_field", "amount: must be finite"),
    (tick(amount=float("-inf")), "bad_field", "amount: must be finite"),
    (tick(amount=1.1e100), "bad_field", "amount: must be finite and within"),
    (tick(amount=10**400), "bad_field", "amount: must be finite and within"),
    (spelt("amount", b"1e999"), "bad_field", "amount: must be finite and within"),
    *(
        (tick(amount=text), "bad_field", "is not a decimal number")
        for text in ("", "NaN", "inf", "1,5", "1_0", " 1", "0x1f", "null", "\u0661", "\ud800")
    ),
    (tick(price=1), "bad_field", "amount and price together are ambiguous"),
    (tick(size=-1), "bad_field", "size: must not be negative"),
    (tick(size=False), "bad_field", "size: must be a number"),
    (tick(size=1e101), "bad_field", "size: must be finite and within"),
    (tick(timestamp=None), "missing_field", "timestamp: missing"),
    (tick(timestamp=True), "bad_field", "timestamp: must be an epoch number or RFC 3339"),
    (tick(timestamp=T_TEXT), "bad_field", "needs an offset"),
    (tick(timestamp=10**14 - 1), "too_far_ahead", "timestamp: 99999999999999 is centuries ahead"),
    (tick(timestamp=10**400), "too_far_ahead", "timestamp: a huge number"),
    (tick(timestamp="0001-01-01T00:00:00Z"), "bad_field", "centuries ago"),
]
NOT_OBJECTS = [
    (b"", "malformed", "not JSON"),
    (b"{oops", "malformed", "not JSON"),
    (encode(tick())[:-1], "malformed", "truncated"),
    (encode(tick()) * 2, "malformed", "trailing characters"),
    (encode(tick(other=float("nan"))) * 2, "malformed", "not JSON"),
    (spelt("instrument", b'"\xff"'), "malformed", "UTF-8"),
    (spelt("other", b"[" * 100_000), "malformed", "nested too deeply"),
    (spelt("amount", b"9" * 5_000), "malformed", "out of range"),
    (b"42", "malformed", "42"),
    (b"null", "malformed", "null"),
    (b"\0\0\0\0\x07\x0aIBM.N", "registry_framing", "--schema-registry"),
]
OVERSIZED = tick(padding="x" * MAX_MESSAGE_BYTES)
TOPIC_ONLY = [(None, "null_value", "no value"), (OVERSIZED, "too_large", "the limit is 1000000")]


def briefly(value):
    return ascii(value)[-45:]


@pytest.mark.parametrize(
    ("message", "reason", "words"), BAD_FIELDS + NOT_OBJECTS + TOPIC_ONLY, ids=briefly
)
def test_a_bad_message_is_explained_and_costs_no_neighbour(message, reason, words):
    decoded = decode([tick(), message, tick()])
    assert (rows(decoded), sources(decoded), decoded.skipped) == ([USUAL, USUAL], [0, 2], 0)
    (refusal,) = decoded.refusals
    assert (refusal.place, refusal.reason) == (1, reason)
    assert words in refusal.detail
    assert len(refusal.detail.encode()) < 300


@pytest.mark.parametrize(("message", "reason", "words"), BAD_FIELDS, ids=briefly)
def test_a_bad_tick_costs_only_itself_in_an_array_and_is_refused_in_a_body(message, reason, words):
    body = message if isinstance(message, bytes) else encode(message)
    decoded = decode([b"[%s,%s,%s]" % (encode(tick()), body, encode(tick()))])
    assert (rows(decoded), sources(decoded)) == ([USUAL, USUAL], [0, 0])
    assert [refusal.reason for refusal in decoded.refusals] == [reason]
    with pytest.raises(BadField) as raised:
        parse_posted(body)
    assert words in str(raised.value)


@pytest.mark.parametrize("body", [*(row[0] for row in NOT_OBJECTS), encode([tick()])], ids=briefly)
def test_a_body_must_be_one_object(body):
    with pytest.raises(NotAnObject, match="must be a JSON object"):
        parse_posted(body)


@pytest.mark.parametrize("text", [b'"vente \xe0"', b"9" * 5_000, b"1e999"], ids=briefly)
@pytest.mark.parametrize("field", ["side", "action", "symbol", "trade_id"])
def test_nothing_in_an_optional_field_costs_the_tick_on_any_reading(field, text):
    message = spelt(field, text)
    for decoder in (Format().decoder(), Format().decoder(trade_ids=True)):
        assert rows(offer(decoder, [message, message.replace(b"12.3", b'"12.3"')])) == [USUAL] * 2
    if field != "trade_id":
        assert parse_posted(message).event == Tick("IBM.N", 12.3, T)


def test_a_body_may_leave_the_instrument_to_its_route():
    body = encode({"amount": "10.5", "timestamp": T})
    assert parse_posted(body, "transactions").event == Tick("transactions", 10.5, T)
    assert parse_posted(encode(tick(size=0)), "transactions").event == Tick("IBM.N", 12.3, T, 0)


def test_the_instrument_falls_back_to_the_key():
    nameless = encode({"amount": 1, "timestamp": T})
    keys = ["日経".encode(), b"\xff", b"\0\0\0\0\1\2A", b""]
    decoded = decode(
        [LooseRecord(encode(tick()), b"\xff"), *(LooseRecord(nameless, k) for k in keys)]
    )
    assert decoded.ticks.instruments == ["IBM.N", "日経"]
    assert [refusal.detail for refusal in decoded.refusals] == [
        "instrument: the record's key is not UTF-8",
        "instrument: the record's key is binary, not text",
        "instrument: must not be empty",
    ]


def test_halves_of_a_tick_in_two_messages_make_no_tick():
    decoded = decode([b'{"instrument":"A","amount":1', b'"timestamp":%d}' % T])
    assert (rows(decoded), len(decoded.refusals)) == ([], 2)


def test_arrays_and_single_ticks_keep_their_order():
    messages = [[tick(amount=1), tick(amount=2)], tick(amount="3"), [], tick(amount=4), [7]]
    decoded = decode(messages)
    assert (decoded.ticks.prices.tolist(), sources(decoded)) == ([1, 2, 3, 4], [0, 0, 1, 3])
    assert decoded.skipped == 1
    assert refusals(decoded) == [(4, "malformed", "7 is not a trade")]


def test_identity_by_time_has_full_precision_in_any_spelling():
    times = [T, f"{T_TEXT}Z", T * 10**6, T * 10**6 + 1, f"{T_TEXT}000001Z"]
    messages = [*(tick(timestamp=time) for time in times), tick(instrument="other")]
    identities = decode(messages, "--dedupe timestamp").identities
    assert [identities.index(identity) for identity in identities] == [0, 0, 0, 3, 3, 5]


def test_identity_by_trade_id():
    messages = [
        tick(trade_id=7),
        tick(trade_id="7", amount="1"),
        tick(trade_id=7, instrument="other"),
        tick(),
        tick(trade_id=""),
        tick(trade_id="x" * 257),
    ]
    decoded = decode(messages, "--dedupe trade_id")
    assert decoded.identities == [("IBM.N", "7"), ("IBM.N", "7"), ("other", "7"), None, None]
    assert [refusal.place for refusal in decoded.refusals] == [5]


_ONE_TICK = st.sampled_from(
    [
        *(tick(trade_id=1), tick(amount="2", size=3), tick(timestamp=f"{T_TEXT}456Z")),
        *(tick(amount=None), tick(amount=None, price=5), tick(trade_id=[1])),
        *(tick(side="buy"), tick(side="sell", amount="4"), tick(side="BUY")),
        *(tick(action="cancel"), tick(action="correct", trade_id=1), tick(action="correct")),
    ]
)
_SMALL_BAD = [row[0] for row in BAD_FIELDS + NOT_OBJECTS if len(repr(row[0])) < 1_000]
_MESSAGE = _ONE_TICK | st.lists(_ONE_TICK, max_size=3) | st.sampled_from([*_SMALL_BAD, None])


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(_MESSAGE, max_size=40), st.sampled_from([None, "timestamp", "trade_id"]))
def test_a_run_decodes_as_its_messages_do_alone(messages, identity):
    """Batches fall differently on every replay, so they must make no difference."""
    decoder = Format(dedupe=identity).decoder(trade_ids=True)
    run = offer(decoder, messages)
    alone = list(enumerate(offer(decoder, [message]) for message in messages))
    assert rows(run) == [row for _, one in alone for row in rows(one)]
    assert sources(run) == [place for place, one in alone for _ in rows(one)]
    assert refusals(run) == [(place, *each[1:]) for place, one in alone for each in refusals(one)]
    assert run.skipped == sum(one.skipped for _, one in alone)
    expected = [each for _, one in alone for each in one.identities] if identity else None
    assert run.identities == expected
    assert run.trade_ids == [each for _, one in alone for each in one.trade_ids]
    assert sides(run) == [each for _, one in alone for each in sides(one)]
    assert events(run) == [each for _, one in alone for each in events(one)]
    amended_at = [place for place, one in alone for _ in one.amendments]
    assert [place for place, *_ in run.amendments] == amended_at
    assert rows(run) == rows(offer(Format(dedupe=identity).decoder(), messages))


@pytest.mark.parametrize(
    "value",
    ["1_000", " 1", "\u0661", "inf", "1e101", True, "1e3", ".5", -1, 0, "", 10**400],
    ids=briefly,
)
@pytest.mark.parametrize("field", ["amount", "size", "instrument"])
def test_the_library_takes_what_the_service_takes(field, value):
    sent = tick(size=1) | {field: value}
    window = SlidingWindow(clock=lambda: T)
    with contextlib.suppress(ValueError):
        window.add(sent["instrument"], sent["amount"], T, size=sent["size"])
    assert window.statistics().count == len(decode([sent]).ticks)


def test_a_time_without_an_offset_needs_a_zone():
    messages = [tick(timestamp="2023-11-14 17:13:20.123"), tick(timestamp=f"{T_TEXT}+00")]
    assert refusals(decode(messages))[0][0] == 0
    assert "--timezone" in refusals(decode(messages))[0][2]
    assert rows(decode(messages, "--timezone America/New_York")) == [USUAL, USUAL]
    posted = parse_posted(encode(messages[0]), timezone=ZoneInfo("America/New_York"))
    assert rows(decode([posted.message])) == [USUAL]


def test_a_prefix_goes_before_every_name_and_turns_writes_off():
    format = Format(prefix="N:", dedupe="trade_id")
    messages = [tick(trade_id=1), tick(action="cancel", trade_id=1), tick(instrument="x" * 255)]
    decoded = offer(format.decoder(), messages)
    assert events(decoded) == [12.3, Amendment("N:IBM.N", T, "1", None)]
    assert (decoded.ticks.instruments, decoded.identities) == (["N:IBM.N"], [("N:IBM.N", "1")])
    assert "with its prefix: has 257 characters" in decoded.refusals[0].detail
    assert not format.is_native
    assert format.fingerprint() != Format(dedupe="trade_id").fingerprint()


def test_a_key_that_stands_in_beside_a_symbol_is_pointed_out():
    trade = {"symbol": "AAA-USD", "amount": 0.5, "price": 100, "timestamp": T}
    constant, named = (LooseRecord(encode(trade), key) for key in (b"trades", b"AAA-USD"))
    assert "--field amount=price --field instrument=symbol" in decode([constant]).refusals[0].detail
    assert "--field instrument=symbol" in decode([constant], "--field amount=price").warning
    assert not decode([named], "--field amount=price").warning
    assert not decode([constant], "--field amount=price --field instrument=@key").warning
    assert not decode([LooseRecord(encode(tick(symbol="I", amount="1")), b"trades")]).warning
