"""The mapping flags, one rule at a time."""

import pickle
from decimal import Decimal

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.decoding import (
    T,
    decode,
    encode,
    format_for,
    offer,
    refusals,
    rows,
    sources,
    tick,
)
from tests.formats.test_feeds import AGGREGATE, BINANCE, CHATTER, COINBASE, KRAKEN, TRADES
from tickstats._decode.protocol import LooseRecord


def amounts(messages, flags):
    return decode(messages, flags).ticks.prices.tolist()


def test_each_walks_every_array_on_its_way():
    message = [
        {"events": [{"trades": [tick(amount=1), tick(amount=2)]}, {"trades": tick(amount=3)}]},
        {"events": {"trades": [tick(amount=4)]}},
        {"events": [7, None, {}]},
    ]
    assert amounts([message], "--each events.trades") == [1, 2, 3, 4]


def test_a_number_indexes_an_array_or_names_a_key():
    messages = [tick(p=[1, 2]), tick(p={"1": 3}), tick(p=[1]), tick(p="text")]
    decoded = decode(messages, "--field amount=p.1")
    assert decoded.ticks.prices.tolist() == [2, 3]
    assert [refusal.detail for refusal in decoded.refusals] == ["amount (p.1): missing"] * 2


def test_paths_are_case_sensitive_and_may_be_any_word():
    message = {"t": 1, "T": T, "class": "A", "last price €": 2, "__class__": 3}
    flags = "--field timestamp=T --field instrument=class --field 'price=last price €'"
    assert rows(decode([message], f"{flags} --field size=__class__")) == [("A", 2, T, 3)]


def test_naming_the_price_settles_the_ambiguity():
    message = tick(price=100, amount=2)
    assert rows(decode([message], "--field amount=price --field size=amount")) == [
        ("IBM.N", 100, T, 2)
    ]


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        ("c=a", [0, 5]),
        ("c=12", [1, 2, 5]),
        ("c=true", [3]),
        ("c=null", [4, 7]),
        ("c=a=b", [8]),
        ("c=1", [9]),
        ("c!=12", [0, 3, 4, 6, 7, 8, 9]),
        ("c!=a --where c!=null --where c!=12", [3, 6, 8, 9]),
    ],
)
def test_where(condition, kept):
    values = ["a", 12, "12", True, None, ["a", 12, [1]], {"a": 1}, ..., "a=b", 1.0]
    messages = [
        tick(amount=n) | ({} if value is ... else {"c": value}) for n, value in enumerate(values)
    ]
    decoded = decode(messages, f"--where {condition}")
    assert (decoded.ticks.prices.tolist(), decoded.skipped) == (kept, len(values) - len(kept))


def test_where_on_the_key():
    records = [LooseRecord(encode(tick(amount=n)), key) for n, key in enumerate([b"a", b"b", None])]
    assert amounts(records, "--where @key=b") == [1]


def test_each_trade_of_a_message_has_its_own_outcome():
    trades = [KRAKEN, {**KRAKEN, "price": "?"}, {**KRAKEN, "side": "sell"}, 5, KRAKEN]
    all_left_out = {"channel": "trade", "data": [{**KRAKEN, "side": "sell"}] * 2}
    messages = [{"channel": "trade", "data": trades}, all_left_out]
    decoded = decode(messages, "--format kraken --where side!=sell")
    assert (sources(decoded), decoded.skipped) == ([0, 0], 3)
    assert refusals(decoded) == [
        (0, "bad_field", "amount (price): '?' is not a decimal number"),
        (0, "malformed", "5 is not a trade"),
    ]


def test_where_narrows_a_preset_or_else_replaces_its_condition():
    flags = "--format binance --where e=trade --dedupe trade_id"
    assert decode([AGGREGATE, BINANCE], flags).identities == [("X", "7")]
    messages = [{"type": "match", **COINBASE}, {"type": "ticker", **COINBASE}]
    assert sources(decode(messages, "--format coinbase --where type=ticker")) == [1]


def test_a_scaled_price_is_the_double_nearest_to_its_decimal():
    cents = range(1, 2_000)
    expected = [float(Decimal(n) / 100) for n in cents]
    assert amounts([[tick(amount=n) for n in cents]], "--price-scale 0.01") == expected
    texts = [f"{n}.{n % 97:02}" for n in range(-500, 1_500)]
    for scale in ("100", "0.01", "1e-9", "0.25"):
        expected = [float(Decimal(text) * Decimal(scale)) for text in texts]
        assert amounts([[tick(amount=t) for t in texts]], f"--price-scale {scale}") == expected
    (refusal,) = decode([tick(amount=1e100)], "--price-scale 10").refusals
    assert "once scaled" in refusal.detail


def test_the_time_unit_applies_to_the_message_but_not_to_the_record():
    assert rows(decode([tick(timestamp=5_000)], "--time-unit us"))[0][2] == 5
    records = [LooseRecord(encode(tick()), time_ms=time_ms) for time_ms in (T + 1, -1)]
    decoded = decode(records, "--time-unit ns --field timestamp=@timestamp")
    assert decoded.ticks.timestamps_ms.tolist() == [T + 1]
    assert refusals(decoded) == [(1, "missing_field", "timestamp (@timestamp): missing")]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--field volume=v", "NAME one of instrument, amount"),
        ("--field amount", "is not NAME=PATH"),
        ("--field amount=a --field price=b", "amount is given twice"),
        ("--field amount=a..b", "'a..b' is not a path"),
        ("--field amount=@value", "'@value' is not a path"),
        ("--each data[]", "'data[]' is not a path"),
        ("--each @key", "trades are in the message"),
        ("--where side", "is not PATH=VALUE"),
        ("--where p>=5", "is not PATH=VALUE"),
        ("--where p==5", "is not PATH=VALUE"),
        ("--price-scale 0", "such as 0.01"),
        ("--price-scale nan", "such as 0.01"),
        ("--format finnhub --dedupe trade_id", "finnhub sends no trade id"),
        ("--format binance --format coinbase", "its own [[feed]] in a --config file"),
        ("--buy-when side!=sell", "is not PATH=VALUE"),
        ("--buy-when a=1 --buy-when b=1", "the same PATH"),
        ("--buy-when a=1 --signed-size", "choose one"),
        ("--cancel-when cancelled", "is not PATH=VALUE"),
        ("--cancel-when a..b=1", "is not a path"),
        ("--timezone Mars/Olympus", "such as America/New_York"),
        ("--timezone America", "such as America/New_York"),
    ],
)
def test_wrong_flags_are_explained(flags, words):
    with pytest.raises(click.UsageError) as raised:
        format_for(flags)
    assert words in raised.value.format_message()


def test_only_a_topic_read_as_we_write_it_is_ours():
    assert format_for("--format tickstats --dedupe timestamp").is_native
    for flags in ("--format kraken", "--where a=b", "--price-scale 2", "--time-unit s"):
        assert not format_for(flags).is_native


def test_formats_compare_by_what_they_do():
    one = format_for("--field size=q --field amount=p --price-scale 0.010")
    same = pickle.loads(
        pickle.dumps(format_for("--price-scale 1e-2 --field price=p --field size=q"))
    )
    assert (one, hash(one), one.fingerprint()) == (same, hash(same), same.fingerprint())
    others = ["", "--format kraken", "--dedupe timestamp", "--where a=b", "--where a!=b"]
    assert len({format_for(flags).fingerprint() for flags in others}) == len(others)


_KEYS = st.sampled_from(["data", "e", "p", "s", "T", "events", "trades", "channel", "type", "0"])
_ANY_JSON = st.recursive(
    st.sampled_from(
        [None, True, T, 1.5, "1", "trade", "match", "market_trades", BINANCE, COINBASE]
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=4),
    max_leaves=8,
)
_FEED_MESSAGE = st.sampled_from([m for feed in (*TRADES.values(), *CHATTER.values()) for m in feed])
_DECODERS = [
    format_for(flags).decoder()
    for flags in ("--format binance", "--format coinbase", "--each 0 --field amount=0 --where e!=1")
]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(_ANY_JSON | _FEED_MESSAGE, max_size=8), st.sampled_from(_DECODERS))
def test_any_message_has_an_outcome_that_its_neighbours_do_not_change(messages, decoder):
    run = offer(decoder, messages)
    alone = [offer(decoder, [message]) for message in messages]
    assert all(len(one.ticks) + len(one.refusals) + one.skipped >= 1 for one in alone)
    assert rows(run) == [row for one in alone for row in rows(one)]
    assert [each[1:] for each in refusals(run)] == [e[1:] for one in alone for e in refusals(one)]
    assert run.skipped == sum(one.skipped for one in alone)
