"""Presets, sides, ids, cancels and corrections: a file is read as the service reads a topic."""

import json
import os
import random
import subprocess
from decimal import Decimal

import pytest

from tests.files.test_advice import T, figures, lines
from tests.files.test_pipes import start
from tests.files.test_replay import START_MS, command, play, records
from tickstats._decode.format import Format
from tickstats._decode.mapping import Condition, Mapping
from tickstats._decode.protocol import LooseRecord
from tickstats._files import spool
from tickstats._ticks import Amendment, Tick


def replayed(path, format, speed=1):
    return [each for _, each in play(path, speed, format=format)[0]]


def binance(trade_id, price, **others):
    return {"e": "trade", "T": T, "s": "A", "t": trade_id, "p": price, "q": "1", **others}


def coinbase(trade_id, side):
    time = "2023-11-14T22:13:20Z"
    return {"trade_id": trade_id, "product_id": "A", "price": trade_id, "side": side, "time": time}


def polygon(trade_id, **others):
    return {"ev": "T", "sym": "A", "x": 4, "i": trade_id, "p": 2, "s": 1, "t": T, **others}


def alpaca(kind, second, **others):
    return {"T": kind, "S": "A", "x": "D", "t": f"2023-11-14T22:13:{20 + second}Z", **others}


def own(trade_id, price=None, ms=0, **others):
    return {"instrument": "A", "price": price, "timestamp": T + ms, "trade_id": trade_id, **others}


ALPACA = [
    [
        alpaca("t", 0, i=1, p=10, s=5),
        alpaca("t", 1, i=2, p=900, s=5),
        alpaca("t", 2, i=3, p=7, s=5),
    ],
    [alpaca("c", 3, oi=1, op=10, os=5, ci=8, cp=11, cs=6), alpaca("x", 4, i=2, p=900, s=5)],
    [alpaca("c", 5, oi=8, op=11, os=6, ci=9, cp=13, cs=6), alpaca("t", 6, i=4, p=1, s=5, c=["M"])],
]
POSITIONS = {"instrument": "0", "timestamp": "2.0", "size": "2.1", "amount": "2.2"}
RECORDINGS = {
    "placeholders": (
        Format("binance"),
        [binance(1, "5", m=True), binance(2, "0", X="NA"), {"data": binance(3, "6", m=False)}],
    ),
    "newest first": (
        Format("coinbase"),
        [
            {
                "channel": "market_trades",
                "events": [{"trades": [coinbase("10", "BUY"), coinbase("9", "SELL")]}],
            }
        ],
    ),
    "fractions, facilities and kinds": (
        Format("polygon"),
        [
            [
                polygon("7", trfi=201, s=0, ds="0.5"),
                {"ev": "XT", "pair": "B", "x": 1, "i": "7", "p": 3, "s": 2.5, "t": T, "c": [2]},
                polygon("7", trfi=202),
                polygon("8", c=[15]),
            ]
        ],
    ),
    "signed sizes": (
        Format(
            flags=Mapping(where=(Condition("1", ("te",)),), signed_size=True).with_fields(POSITIONS)
        ),
        [[7, "te", [T, 0.5, 3]], [7, "tu", [T, 0.5, 3]], [7, "hb"], [7, "te", [T, -2, 4]]],
    ),
    "a flag for the side": (
        Format(flags=Mapping(buy_when=Condition("taker", ("B",)))),
        [own("a", 1, taker="B"), own("b", 2, taker="S"), own("c", 3)],
    ),
    "scaled prices": (
        Format(flags=Mapping(price_scale=Decimal("1e-9"))),
        [own(1, 1234567890123456789, side="sell"), own(2, 1.1, side="other")],
    ),
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_gives_the_ticks_that_its_topic_would(write, name):
    format, messages = RECORDINGS[name]
    values = [json.dumps(message).encode() for message in messages]
    decoded = format.decoder(trade_ids=True).decode(list(map(LooseRecord, values)), values)
    ticks, sides = decoded.ticks, {1: "buy", -1: "sell", 0: None}
    assert len(ticks) >= 2
    columns = (ticks.instruments, ticks.prices, ticks.sizes, map(sides.get, ticks.sides))
    assert [
        (t.instrument, t.amount, t.size or 0, t.side, t.trade_id and str(t.trade_id))
        for t in replayed(write(lines(messages)), format)
    ] == list(zip(*columns, decoded.trade_ids, strict=True))


@pytest.mark.parametrize("flags", [[], ["--format=alpaca"]])
def test_cancels_and_corrections_count_before_anything_is_printed(run, flags):
    assert figures(run("summarize", lines(ALPACA), *flags)) == [("A", "2", "10")]
    assert run("rolling", lines(ALPACA), *flags).rows[-1][2:] == ["7", "2", "20", "7", "13"]


def test_a_preset_reads_its_feed_saved_as_a_table(run):
    rows = [row for message in ALPACA for row in message if "c" not in row]
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [names, *([str(row.get(name, "")) for name in names] for row in rows)]
    text = "\n".join(map(",".join, cells))
    assert figures(run("summarize", text, "--format=alpaca")) == [("A", "2", "10")]


def standing(messages):
    """The oracle: every message is applied to a list of all the trades so far."""
    trades = []
    for message in messages:
        if "action" not in message:
            trades.append(dict(message))
            continue
        for trade in trades:
            if trade["trade_id"] == message["trade_id"] and trade["price"] is not None:
                trade["price"] = message["price"]
    return [trade["price"] for trade in trades if trade["price"] is not None]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("is_table", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_amendments_match_the_oracle(run, seed, is_table):
    rng, messages = random.Random(seed), []
    for at in range(120):
        messages.append(own(at, rng.randrange(1, 99), at))
        if at > 30 and rng.random() < 0.5:
            other = rng.randrange(at + 5)
            price = rng.choice([None, rng.randrange(1, 99)])
            messages.append(own(other, price, other, action="correct" if price else "cancel"))
    text = lines(messages)
    if is_table:
        names = [*messages[0], "action"]
        rows = [names, *([each.get(name) for name in names] for each in messages)]
        text = "\n".join(",".join("" if c is None else str(c) for c in row) for row in rows)
    assert [int(row[2]) for row in run("rolling", text).rows] == standing(messages)


def test_a_cancel_without_an_id_takes_one_tick_however_often_it_is_sent(run):
    text = "time,price,what\n1,5,new\n1,5,new\n1,8,new\n1,5,bust\n1,5,bust\n2,5,bust\n"
    outcome = run("rolling", text, "--cancel-when=what=bust")
    assert [row[1] for row in outcome.rows] == ["5", "8"]
    assert "match no trade: 1, the first at line 7" in outcome.errors


def test_a_table_may_spell_our_own_columns_in_any_case(write):
    header = "Time,Price,Trade ID,Side,ACTION\n"
    assert replayed(write(header + "1,2,3,BUY,\n1,,3,,Cancel\n"), Format()) == [
        Tick("ticks", 2, START_MS, None, 3, "buy"),
        Amendment("ticks", START_MS, "3", None),
    ]
    assert replayed(write(header), Format()) == []


def test_an_id_that_recurs_loses_only_its_latest_trade(run):
    messages = [own(1, 5), own(1, 6, 86_400_000), *[own(1, None, 86_400_009, action="cancel")] * 2]
    assert figures(run("summarize", lines(messages))) == [("A", "1", "5")]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_named_when_the_trades_have_to_wait(run, monkeypatch):
    monkeypatch.setattr(spool, "TemporaryFile", lambda: open("/dev/full", "wb"))  # noqa: SIM115
    outcome = run("summarize", lines([own(1, 5), own(1, action="cancel")]))
    assert "No space left on device. Set TMPDIR" in outcome.refusal


@pytest.mark.parametrize("zone", ["Europe/Paris", "+01:00"])
def test_json_takes_every_zone_that_a_table_takes(run, zone):
    times = ["2024-01-01 01:00:00", "2024-01-01T00:01:00Z"]
    text = lines([{"time": time, "price": 1} for time in times])
    assert [row[2] for row in run("rolling", text, f"--timezone={zone}").rows] == ["1", "2"]


def test_our_own_messages_may_each_call_the_price_by_either_name(run):
    prices = [{"amount": 4}, {"price": 8}, {"amount": 9}]
    text = lines([{"instrument": "A", "timestamp": T + at} | one for at, one in enumerate(prices)])
    assert figures(run("summarize", text)) == [("A", "3", "7")]
    assert [row[2:4] for row in run("query", text, "--ticks").rows] == [[p, ""] for p in "489"]


def test_a_where_does_not_hide_the_cancels(run):
    text = lines([own(1, 5, type="trade"), own(2, 7, 1, type="trade"), own(1, type="bust")])
    for flags in (["--where=type=trade"], []):
        outcome = run("summarize", text, "--cancel-when=type=bust", *flags)
        assert figures(outcome) == [("A", "1", "7")]


def test_rows_that_a_pipe_has_had_cannot_be_taken_back():
    given = lines([own(1, 5), own(2, 6), own(1, action="cancel")]).encode()
    with start("rolling", "-") as live, start("rolling", "-", "--sort") as whole:
        assert b"line 3 cancels or corrects a trade" in live.communicate(given)[1]
        assert whole.communicate(given)[0].split()[-5:] == [b"6", b"1", b"6", b"6", b"6"]
    assert (live.returncode, whole.returncode) == (1, 0)


REPEATS = "n,price,time\n1,NaN,1\n1,10,1\n1,10,1\n2,13,1\n,16,2\n,17,2\n2,13,3\n"


@pytest.mark.usefixtures("small_blocks")
def test_dedupe_by_trade_id(run):
    flags = ["--field=trade_id=n", "--dedupe=trade_id"]
    assert run("summarize", REPEATS, *flags).rows == [["ticks", "4", "1", "2", "14", "2", "1"]]
    rows = run("rolling", REPEATS, *flags, "--skip-bad").rows
    assert [row[1] for row in rows] == ["10", "13", "16", "17"]
    rows = run("rolling", REPEATS, "--dedupe=timestamp", "--skip-bad").rows
    assert [row[1] for row in rows] == ["10", "16", "13"]


def test_a_trade_that_is_sent_again_after_its_cancel_stays_cancelled(run):
    text = lines([own(1, 5), own(1, action="cancel"), own(1, 5), own(2, 6)])
    assert figures(run("summarize", text, "--dedupe=trade_id")) == [("A", "1", "6")]


@pytest.mark.parametrize(
    ("text", "flags", "status", "words"),
    [
        (REPEATS, ["--field=trade_id=n"], 2, "Add --dedupe trade_id"),
        (REPEATS, ["--buy-when=n=1"], 2, "--buy-when would change nothing"),
        (REPEATS, ["--signed-size"], 2, "--signed-size would change nothing"),
        (REPEATS, ["--dedupe=timestamp", "--keep-duplicates"], 2, "contradict"),
        (REPEATS, ["--dedupe=trade_id"], 1, "--field trade_id=PATH"),
        (REPEATS, ["--cancel-when=kind=x"], 1, "there is no column 'kind'"),
        (REPEATS, ["--timezone=Asia/Tokyo"], 0, "--timezone changes nothing"),
        (REPEATS, ["--field=size=n"], 0, "this result has no sizes"),
        ("time,price\n2024-01-01,1\n", ["--time-unit=s"], 0, "--time-unit changes nothing"),
        ("trade_id,time,price\n4.1E+15,1,1\n", ["--dedupe=trade_id"], 1, "rounded off"),
        (lines([own(None, 1)]), ["--dedupe=trade_id"], 1, "--field trade_id=PATH"),
        (lines([own(1, 1)]), ["--cancel-when=kind=x"], 0, "'kind', which no message has"),
        (lines([own(None, 1, action="correct")]), [], 1, "a correction needs a trade_id"),
        (lines([own(1, 1), own(None, action="cancel")]), [], 1, "line 2: the price"),
        (lines([json.dumps(binance(1, "5"))]), ["--format=binance"], 1, "inside a JSON string"),
    ],
)
def test_nothing_is_accepted_and_ignored(run, text, flags, status, words):
    outcome = run("summarize", text, *flags)
    assert (outcome.status, words in outcome.errors) == (status, True), outcome.errors


def test_amendments_move_in_time_with_their_trades_and_keep_the_first_id(write):
    sent = replayed(write(lines(ALPACA)), Format("alpaca"), speed=2)
    assert sent == [
        Tick("A", 10, START_MS, 5, "D:1"),
        Tick("A", 900, START_MS + 500, 5, "D:2"),
        Tick("A", 7, START_MS + 1_000, 5, "D:3"),
        Amendment("A", START_MS + 1_500, "D:1", None, 11, 6),
        Amendment("A", START_MS + 2_000, "D:2", None),
        Amendment("A", START_MS + 2_500, "D:1", None, 13, 6),
    ]


def test_publish_keeps_ids_and_sides_and_forwards_amendments(kafka, write):
    text = (
        "symbol,time,price,qty,trade_id,maker,action\n"
        "A,1,2,3,7,False,\nA,2,4,,x,True,\nA,1,5,,7,,correct\nA,2,4,,,,cancel\n"
    )
    topic, flags = kafka.create_topic(), ["--speed=100", "--buy-when=maker=false"]
    subprocess.run(command(write(text), kafka, topic, *flags), check=True)
    found = [record for _, record in records(kafka, topic, 4)]
    first, second = ({"instrument": "A", "timestamp": found[0]["timestamp"] + ms} for ms in (0, 10))
    assert found == [
        {**first, "amount": 2, "size": 3, "trade_id": 7, "side": "buy"},
        {**second, "amount": 4, "trade_id": "x", "side": "sell"},
        {**first, "action": "correct", "amount": 5, "trade_id": "7"},
        {**second, "action": "cancel", "amount": 4},
    ]
