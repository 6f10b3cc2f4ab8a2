"""Sides, cancels and corrections, as decoders and POST read them."""

import json

import pytest

from tests.formats.decoding import T, decode, encode, events, format_for, offer, rows, sides, tick
from tests.formats.test_feeds import ALPACA
from tickstats._decode.posted import parse_posted
from tickstats._decode.values import BadField
from tickstats._ticks import Amendment


@pytest.mark.parametrize("price", [{}, {"amount": None, "price": 1}, {"amount": "1"}])
def test_any_other_side_or_action_is_ignored(price):
    others = ["BUY", "", 1, 1.5, True, {"a": 1}, None]
    messages = [tick(side=side, **price) for side in ["buy", "sell", *others]]
    messages += [tick(action=action, **price) for action in [*others, "trade", "CANCEL"]]
    expected = [1, -1] + [0] * (len(messages) - 2)
    assert sides(decode(messages)) == expected
    assert sides(decode([parse_posted(encode(each)).message for each in messages])) == expected
    assert decode(messages[2:]).ticks.sides is None


def test_buy_when():
    messages = [tick(side="buy", t=value) for value in ("B", "b", "S", 0, None, "")]
    assert sides(decode(messages, "--buy-when t=B --buy-when t=b")) == [1, 1, -1, -1, 0, 0]


def test_signed_size():
    flags = (
        "--where 1=te --field instrument=0 --field timestamp=2.1 --field size=2.2"
        " --field amount=2.3 --signed-size"
    )
    messages = [[17, "te", [1, T, size, 100]] for size in (0.5, "-1.5", 0, None, "x")]
    decoded = decode([[17, "hb"], *messages], flags)
    assert (decoded.ticks.sizes.tolist(), sides(decoded)) == ([0.5, 1.5, 0, 0], [1, -1, 0, 0])
    assert (len(decoded.refusals), decoded.skipped) == (1, 1)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (tick(action="cancel", trade_id=4, amount=None), Amendment("IBM.N", T, "4", None)),
        (
            tick(action="cancel", trade_id="4", amount="?", size=-1),
            Amendment("IBM.N", T, "4", None),
        ),
        (tick(action="cancel"), Amendment("IBM.N", T, None, 12.3)),
        (tick(action="cancel", trade_id="", amount=0), Amendment("IBM.N", T, None, 0)),
        (tick(action="correct", trade_id=4), Amendment("IBM.N", T, "4", None, 12.3)),
        (
            tick(action="correct", trade_id=0, amount=None, price="0", size=0),
            Amendment("IBM.N", T, "0", None, 0, 0),
        ),
    ],
)
def test_our_own_amendments_on_the_topic_and_in_a_body(message, expected):
    decoded = decode([tick(amount=1), [tick(amount=2), message, tick(amount=3)], tick(amount=4)])
    assert (decoded.amendments, decoded.skipped) == ([(1, 2, expected)], 0)
    assert events(decoded) == [1, 2, expected, 3, 4]
    posted = parse_posted(encode(message))
    assert events(decode([posted.message])) == [posted.event] == [expected]


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (tick(action="cancel", amount=None), "a cancel without a trade_id: amount: missing"),
        (tick(action="cancel", trade_id=[4]), "trade_id: must be a whole number"),
        (tick(action="cancel", trade_id=4, timestamp=None), "timestamp: missing"),
        (tick(action="correct"), "trade_id: missing in a correction"),
        (tick(action="correct", trade_id=4, amount=None), "amount: missing"),
        (tick(action="correct", trade_id=4, size=-1), "size: must not be negative"),
    ],
)
def test_a_bad_amendment_is_refused_and_is_no_tick(message, words):
    decoded = decode([[tick(amount=1), message]])
    assert events(decoded) == [1]
    assert words in decoded.refusals[0].detail
    with pytest.raises(BadField, match=words):
        parse_posted(encode(message))


def test_a_posted_record_keeps_its_id_and_side_and_drops_a_useless_id():
    sent = tick(size=5, trade_id=4, side="sell")
    assert json.loads(parse_posted(encode(sent)).message) == sent
    for trade_id in ([4], 1.5, "\ud800"):
        assert json.loads(parse_posted(encode(tick(trade_id=trade_id))).message) == tick()


def test_alpacas_amendments_name_trades_as_a_second_reading_does():
    cancel = {**ALPACA, "T": "x", "a": "C"}
    old = {"oi": 7, "op": 12.34, "os": 5}
    correction = {"T": "c", "S": "X", "x": "V", "t": ALPACA["t"], **old, "ci": 8, "cp": 9, "cs": 2}
    decoder = format_for("--format alpaca --where c!=I").decoder(trade_ids=True)
    decoded = offer(decoder, [[ALPACA, correction], [cancel, {**ALPACA, "x": "D"}]])
    assert decoded.amendments == [
        (0, 1, Amendment("X", T, "V:7", None, 9, 2, "V:8")),
        (1, 1, Amendment("X", T, "V:7", None)),
    ]
    assert (decoded.trade_ids, decoded.skipped) == (["V:7", "D:7"], 0)


@pytest.mark.parametrize("path", ["type", "$.type"])
def test_a_cancel_passes_where_unless_it_says_something_against_it(path):
    flags = f"--where {path}=trade --where venue=A --cancel-when type=bust --price-scale 0.01"
    messages = [
        tick(type="trade", venue="A", amount=100),
        tick(type="quote", venue="A"),
        tick(type="bust", venue="B", trade_id=1),
        tick(type="bust", venue="A", trade_id=2),
        tick(type="bust", amount=100),
    ]
    decoded = decode(messages, flags)
    cancels = [Amendment("IBM.N", T, "2", None), Amendment("IBM.N", T, None, 1)]
    assert (events(decoded), decoded.skipped) == ([1, *cancels], 2)


def test_reading_ids_costs_no_tick():
    messages = [tick(trade_id=trade_id) for trade_id in (7, "a", "", None, [1], 2**70)]
    decoded = offer(format_for().decoder(trade_ids=True), messages)
    assert rows(decoded) == rows(decode(messages))
    assert decoded.trade_ids == ["7", "a", None, None, None, str(2**70)]
