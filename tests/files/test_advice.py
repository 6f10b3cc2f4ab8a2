"""Where a guess could be wrong the commands stop, and the flags that they offer are right."""

import json
import re
import shlex

import pytest

from tests.formats.test_check import check

T = 1_700_000_000_000


def lines(messages):
    return "".join(json.dumps(message) + "\n" for message in messages)


def feed(trade, other=None):
    """Two trades of ABC, at 10 and 12, among many other messages about a price of 99."""
    others = [other(T + at) for at in range(12)] if other else []
    return lines([*others, trade(T + 20, 10), *others, trade(T + 21, 12)])


FEEDS = {
    "a book with the trades' very keys": feed(
        lambda t, p: {"type": "trade", "symbol": "ABC", "price": p, "time": t},
        lambda t: {"type": "book_update", "symbol": "ABC", "price": 99, "time": t},
    ),
    "orders that time themselves otherwise": feed(
        lambda t, p: {"event": "fill", "pair": "ABC", "price": p, "time": t},
        lambda t: {"event": "order", "pair": "ABC", "price": 99, "timestamp": t},
    ),
    "a sequence number as the only number": feed(
        lambda t, p: {"ch": "trade.ABC", "data": [{"s": "ABC", "p": str(p), "v": "1", "T": t}]},
        lambda t: {"ch": "depth.ABC", "data": {"b": [["99", "1"]]}, "seq": 5, "ts": t},
    ),
    "the instrument named once": feed(
        lambda t, p: {"arg": {"instId": "ABC"}, "data": [{"px": p, "sz": 1, "ts": str(t)}]}
    ),
    "channels named for instruments": feed(
        lambda t, p: {"topic": "trades:ABC", "d": {"sym": "ABC", "price": p, "made": t}},
        lambda t: {"topic": "ticker:ABC", "d": {"sym": "ABC", "price": 99, "made": t}},
    ),
    "a changed row": feed(
        lambda t, p: {
            "before": {"symbol": "ABC", "price": 99, "time": t},
            "after": {"symbol": "ABC", "price": p, "time": t},
        }
    ),
    "deep in lists": feed(
        lambda t, p: {"a": [{"trades": [{"code": "ABC", "rate": p, "amount": 7, "ts": t}]}]},
        lambda t: {"a": [{"bids": [{"code": "ABC", "rate": 99, "amount": 7, "ts": t}]}]},
    ),
}


def offered(text):
    return shlex.split(re.search(r"^  (?:tickstats check - )?(--.*)$", text, re.M)[1])


def figures(outcome):
    return [(row[0], row[1], row[4]) for row in outcome.rows]


@pytest.mark.parametrize("name", FEEDS)
def test_check_and_the_file_commands_offer_the_flags_that_read_a_feed(run, name):
    refusal = run("summarize", FEEDS[name], "--skip-bad").refusal
    flags = offered(refusal)
    assert "--skip-bad" not in refusal
    assert offered(check("-", given=FEEDS[name]).stderr) == flags
    assert figures(run("summarize", FEEDS[name], *flags)) == [("ABC", "2", "11")]
    assert "2 ticks of 1 instrument" in check("-", *flags, given=FEEDS[name]).output


def test_the_offer_does_not_leave_out_instruments_that_come_later(run):
    text = FEEDS["channels named for instruments"]
    flags = offered(run("summarize", text).refusal)
    later = lines([{"topic": "trades:XYZ", "d": {"sym": "XYZ", "price": 1, "made": T}}])
    assert [row[0] for row in run("summarize", text + later, *flags).rows] == ["ABC", "XYZ"]


@pytest.mark.parametrize("indent", [None, 1])
def test_the_last_message_is_in_the_sample(run, indent):
    messages = [{"type": kind, "price": 1, "time": T} for kind in ("trade", "quote")]
    text = "\n".join(json.dumps(each, indent=indent) for each in messages)
    assert "--where type=trade" in run("summarize", text).refusal


def test_a_channel_names_the_instrument_when_nothing_else_does(run):
    text = lines({"ch": f"trades.{name}", "data": {"price": 1, "ts": T}} for name in "ab")
    flags = offered(run("summarize", text).refusal)
    assert [row[0] for row in run("summarize", text, *flags).rows] == ["trades.a", "trades.b"]


def test_a_book_alone_is_not_offered_as_trades():
    book = {"channel": "orderbook", "data": [{"s": "ABC", "p": 99, "t": T}]}
    assert "No --format fits" in check("-", given=lines([book])).stderr


def test_a_bad_row_among_heartbeats_is_blamed_on_them(run):
    text = feed(
        lambda t, p: {"type": "trade", "symbol": "ABC", "price": p, "time": t},
        lambda t: {"type": "heartbeat", "time": t},
    )
    flags = offered(run("rolling", text).refusal)
    assert figures(run("summarize", text, *flags)) == [("ABC", "2", "11")]


@pytest.mark.usefixtures("small_blocks")
def test_columns_come_from_the_messages_that_are_kept(run):
    text = feed(
        lambda t, p: {"k": "x", "r": {"made_ms": t, "symbol": "ABC", "price": p}},
        lambda t: {"k": "y", "r": {"t": t, "instrument": "XYZ"}},
    )
    assert figures(run("summarize", text, "--each=r", "--where=$.k=x")) == [("ABC", "2", "11")]


def test_a_reply_that_passes_the_filter_is_no_bad_row(run):
    text = (
        lines([{"type": "trade", "subscribed": True}]) + FEEDS["a book with the trades' very keys"]
    )
    outcome = run("summarize", text, "--where=type=trade")
    assert figures(outcome) == [("ABC", "2", "11")]
    assert "held no trade that --where keeps, the first at line 1" in outcome.errors


def test_a_table_of_trades_and_quotes_needs_a_where(run):
    text = "RIC,Time,Type,Price\nA,1,Quote,99\nA,2,Trade,10\n"
    assert "--where Type=Trade" in run("summarize", text).refusal
    assert figures(run("summarize", text, "--where=Type=Trade")) == [("A", "1", "10")]


@pytest.mark.parametrize(
    "kinds", [("limit", "market"), ("bid", "ask"), ("trade", "block_trade"), ("match", "auction")]
)
def test_kinds_of_trade_need_no_flag(run, kinds):
    text = lines({"type": kind, "time": at, "price": 2} for at, kind in enumerate(kinds))
    assert figures(run("summarize", text)) == [("ticks", "2", "2")]


@pytest.mark.parametrize("last", ["", "0", "0.00000", "NaN"])
@pytest.mark.parametrize("command", ["summarize", "rolling"])
def test_a_price_column_without_prices_offers_the_others(run, command, last):
    text = f"time,bid,ask,bid_size,last,flags\n1,1.5,1.7,9,{last},6\n2,2.5,2.7,9,{last},6\n"
    assert run(command, text).refusal.endswith("with --field amount=bid or --field amount=ask\n")
    assert figures(run("summarize", text, "--field=amount=bid")) == [("ticks", "2", "2")]


def test_a_price_that_is_always_null_is_not_replaced_by_a_guess(run):
    text = lines([{"time": 1, "price": None, "bid": 2}])
    assert "--field amount=bid" in run("summarize", text).refusal


@pytest.mark.parametrize(
    "ids",
    [
        range(1, 13),
        range(900, 888, -1),
        [*range(1, 11), 9, 10],
        [4100200300, 4100200307],
        [f"{at:08x}-1111-2222-3333-444444444444" for at in range(3)],
    ],
)
def test_an_id_that_numbers_the_rows_is_no_instrument(run, ids):
    text = "id,time,price\n" + "".join(f"{each},{at},2\n" for at, each in enumerate(ids))
    assert "--field instrument=@none" in run("summarize", text).refusal
    assert figures(run("summarize", text, "--field=instrument=@none")) == [
        ("ticks", str(len(ids)), "2")
    ]
    assert len(run("summarize", text, "--field=instrument=id").rows) == len(set(ids))


def test_a_column_that_may_name_the_instruments_is_offered_first(run):
    text = "id,book,time,price\n" + "".join(f"{at},{'XY'[at % 2]},1,2\n" for at in range(12))
    assert "Pass --field instrument=book if" in run("summarize", text).refusal


def test_numbered_instruments_that_recur_need_no_flag(run):
    text = "id,time,price\n" + "".join(f"{at % 300},{at},2\n" for at in range(900))
    assert len(run("summarize", text).rows) == 300


@pytest.mark.parametrize("indent", [None, 1])
def test_rows_that_are_arrays_have_their_positions_listed(run, indent):
    text = json.dumps([[T, "buy", 10, 1], [T + 1, "sell", 12, 1]], indent=indent)
    listing = f"with --each '$', the positions are 0 ({T}), 1 ('buy'), 2 (10), 3 (1)"
    assert listing in run("summarize", text).refusal
    flags = ["--each=$", "--field=timestamp=0", "--field=amount=2"]
    assert figures(run("summarize", text, *flags)) == [("ticks", "2", "11")]


def test_a_unit_that_cannot_work_is_not_offered(run):
    text = "Time|Price\n093000100000000|10\n100000100000000|12\nEND|\n"
    refusal = run("summarize", text).refusal
    assert "--time-unit" not in refusal
    flags = refusal.split()[-2:]
    assert figures(run("summarize", text, *flags, "--skip-bad")) == [("ticks", "2", "11")]


def test_skipping_is_not_offered_when_it_would_leave_nothing(run):
    assert "--skip-bad" not in run("rolling", "time,price\n1,x\n2,y\n").refusal
