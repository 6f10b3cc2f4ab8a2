"""Every feed and shape that docs/formats.md lists, with the flags that it gives."""

from pathlib import Path

import pytest

from tests.formats.decoding import T_TEXT, T, decode, encode, rows, sides, sources
from tickstats._decode.mapping import PRESETS
from tickstats._decode.protocol import LooseRecord

MANUAL = (Path(__file__).parents[2] / "docs" / "formats.md").read_text(encoding="utf-8")
ISO = f"{T_TEXT}456Z"
X = ("X", 12.34, T, 5)

BINANCE = {"e": "trade", "E": 1, "s": "X", "t": 7, "a": 9, "p": "12.3400", "q": "5", "T": T}
AGGREGATE = {"e": "aggTrade", "E": 1, "s": "X", "a": 7, "p": "12.34", "q": "5", "T": T * 1000 + 9}
COINBASE = {"product_id": "X", "price": "12.34", "size": "5", "time": ISO, "trade_id": 7}
KRAKEN = {"symbol": "X", "price": 12.34, "qty": 5.0, "timestamp": ISO, "trade_id": 7}
FINNHUB = {"c": None, "s": "X", "p": 12.34, "v": 5, "t": T}
POLYGON = {"ev": "T", "sym": "X", "x": 4, "i": "7", "p": 12.34, "s": 5, "c": [0, 12], "t": T}
ALPACA = {"T": "t", "S": "X", "x": "V", "i": 7, "p": 12.34, "s": 5, "t": f"{T_TEXT}999999Z"}

TRADES = {
    "binance": [
        BINANCE,
        AGGREGATE,
        {"stream": "x@trade", "data": BINANCE},
        {"stream": "x@aggTrade", "data": AGGREGATE},
    ],
    "coinbase": [
        {"type": "match", **COINBASE},
        {"type": "last_match", **COINBASE},
        {"channel": "market_trades", "events": [{"trades": []}, {"trades": [COINBASE]}]},
    ],
    "kraken": [
        {"channel": "trade", "type": kind, "data": [KRAKEN]} for kind in ("snapshot", "update")
    ],
    "finnhub": [{"type": "trade", "data": [FINNHUB]}],
    "polygon": [[POLYGON], POLYGON, [{**POLYGON, "ev": "XT", "sym": None, "pair": "X"}]],
    "alpaca": [[ALPACA], ALPACA],
}
CHATTER = {
    "binance": [
        {"result": None, "id": 1},
        {"e": "depthUpdate", "s": "X", "b": [["1", "2"]], "a": [["3", "4"]]},
        {"stream": "!ticker@arr", "data": [{"e": "24hrTicker", "s": "X", "p": "1", "q": "2"}]},
    ],
    "coinbase": [
        {"type": "heartbeat", "product_id": "X", "time": ISO},
        {"type": "ticker", **COINBASE},
        {"channel": "l2_data", "events": [{"updates": [{"price_level": "1"}]}]},
    ],
    "kraken": [
        {"channel": "heartbeat"},
        {"method": "subscribe", "result": {"channel": "trade"}, "success": True},
        {"channel": "book", "data": [{"symbol": "X", "bids": []}, {"symbol": "Y"}]},
    ],
    "finnhub": [{"type": "ping"}, {"type": "news", "data": [{"headline": "h"}]}],
    "polygon": [[{"ev": "status", "status": "connected"}], [{"ev": "Q", "sym": "X", "t": T}]],
    "alpaca": [[{"T": "success", "msg": "connected"}], [{"T": "q", "S": "X", "t": ISO}]],
}


@pytest.mark.parametrize("preset", [name for name in PRESETS if name != "tickstats"])
def test_a_preset_takes_its_trades_and_skips_the_rest(preset):
    trades, chatter = TRADES[preset], CHATTER[preset]
    decoded = decode([*chatter, *trades, *chatter], f"--format {preset}")
    assert rows(decoded) == [X] * len(trades)
    assert sources(decoded) == list(range(len(chatter), len(chatter) + len(trades)))
    assert (decoded.skipped, decoded.refusals) == (2 * len(chatter), [])
    assert f"| `{preset}` |" in MANUAL


@pytest.mark.parametrize("preset", ["binance", "coinbase", "kraken", "polygon", "alpaca"])
def test_a_resent_trade_has_the_same_identity(preset):
    (identity,) = set(decode(TRADES[preset], f"--format {preset} --dedupe trade_id").identities)
    assert identity[1].endswith("7")


@pytest.mark.parametrize(("preset", "trade"), [("polygon", POLYGON), ("alpaca", ALPACA)])
def test_two_exchanges_may_use_one_trade_id(preset, trade):
    decoded = decode([[trade, {**trade, "x": 11}]], f"--format {preset} --dedupe trade_id")
    assert len(set(decoded.identities)) == 2


ROW = {"instrument": "X", "price": "12.34", "timestamp": T * 1000, "size": 5}
SHAPES = {
    "--each payload": {"schema": {"type": "struct", "fields": []}, "payload": ROW},
    "--each payload.after": {"schema": {}, "payload": {"before": None, "after": ROW, "op": "c"}},
    "--each after": {"before": {**ROW, "price": 1}, "after": ROW, "op": "u"},
    "--field instrument=symbol --field size=quantity --field timestamp=@timestamp"
    " --price-scale 0.01": LooseRecord(
        encode({"side": "BUY", "quantity": 5, "symbol": "X", "price": 1234}), time_ms=T
    ),
    "--each trades --field 'instrument=$.symbol'": {
        "symbol": "X",
        "trades": [{"price": 12.34, "timestamp": T, "size": 5}],
    },
    "--each 1 --where '$.2=trade' --field 'instrument=$.3'"
    " --field amount=0 --field size=1 --field timestamp=2": [
        0,
        [["12.34000", "5.0", "1700000000.123456", "s", "l", ""]],
        "trade",
        "X",
    ],
    "--field instrument=@key --field timestamp=0 --field amount=1 --field size=2": LooseRecord(
        encode([T, 12.34, 5]), b"X"
    ),
    "--field instrument=symbol --field timestamp=hd.ts_event --price-scale 1e-9": {
        "hd": {"ts_event": f"{T}456789", "rtype": 0, "instrument_id": 5482},
        "price": "12340000000",
        "size": 5,
        "symbol": "X",
    },
    "--field instrument=symbol --field amount=price --field size=amount --field trade_id=id": (
        LooseRecord(encode({"symbol": "X", "amount": 5, "price": 12.34, "timestamp": T}), b"trades")
    ),
    "--format finnhub --field timestamp=@timestamp": LooseRecord(
        encode({"type": "trade", "data": [{**FINNHUB, "t": T - 900_000}]}), time_ms=T
    ),
    "--format binance --where e=aggTrade": {"data": [BINANCE, AGGREGATE]},
    "--format alpaca --where 'c!=I'": [{**ALPACA, "c": ["@", "I"], "p": 1}, {**ALPACA, "c": ["@"]}],
}


@pytest.mark.parametrize("flags", SHAPES)
def test_the_manuals_flags_read_each_shape(flags):
    decoded = decode([SHAPES[flags]], flags)
    assert (rows(decoded), decoded.refusals) == ([X], [])
    assert f"`{flags}`" in MANUAL


def test_an_instrument_may_be_a_number():
    message = {"hd": {"instrument_id": 5482}, "price": 1, "timestamp": T}
    assert decode([message], "--field instrument=hd.instrument_id").ticks.instruments == ["5482"]


def test_a_delete_and_its_tombstone_are_skipped():
    delete = {"payload": {"before": ROW, "after": None, "op": "d"}}
    decoded = decode([delete, None], "--each payload.after")
    assert (rows(decoded), decoded.skipped, decoded.refusals) == ([], 2, [])


@pytest.mark.parametrize("price", ["BM4=", "AeJA", {"scale": 2, "value": "BM4="}])
def test_an_encoded_decimal_names_the_producers_setting(price):
    (refusal,) = decode([{"after": {**ROW, "price": price}}], "--each after").refusals
    assert "decimal.handling.mode=string" in refusal.detail


def advanced_trade(*trades):
    return {"channel": "market_trades", "events": [{"type": "update", "trades": list(trades)}]}


@pytest.mark.parametrize(
    ("flags", "write", "bought", "sold", "unknown"),
    [
        ("--format binance", lambda side: {**BINANCE, "m": side}, False, True, None),
        (
            "--format coinbase",
            lambda s: {"type": "match", **COINBASE, "side": s},
            "sell",
            "buy",
            "",
        ),
        (
            "--format coinbase",
            lambda s: advanced_trade({**COINBASE, "side": s}),
            "SELL",
            "BUY",
            "?",
        ),
        (
            "--format coinbase --where type=ticker --field size=last_size --buy-when side=buy",
            lambda side: {"type": "ticker", **COINBASE, "side": side},
            *("buy", "sell", None),
        ),
        (
            "--format kraken",
            lambda side: {"channel": "trade", "data": [{**KRAKEN, "side": side}]},
            *("buy", "sell", None),
        ),
        ("--format polygon", lambda c: {**POLYGON, "ev": "XT", "pair": "X", "c": c}, [2], [1], [0]),
        ("--format alpaca", lambda side: {**ALPACA, "tks": side}, "B", "S", "-"),
    ],
)
def test_a_preset_gives_the_aggressors_side(flags, write, bought, sold, unknown):
    assert sides(decode(list(map(write, [bought, sold, unknown])), flags)) == [1, -1, 0]
    assert sides(decode(list(map(write, [sold, bought])), flags)) == [-1, 1]


def test_a_value_that_is_a_side_only_in_another_kind_of_message_is_none():
    ticker = {"type": "ticker", **COINBASE, "side": "buy"}
    assert sides(decode([ticker], "--format coinbase --where type=ticker")) == [0]
    assert sides(decode([{**POLYGON, "c": [2]}], "--format polygon")) == [0]


@pytest.mark.parametrize(
    ("preset", "trade", "change"),
    [
        ("binance", BINANCE, {"p": "0", "q": "0", "X": "NA"}),
        ("binance", BINANCE, {"p": "0", "q": "0"}),
        ("binance", {**BINANCE, "X": "MARKET"}, {"X": "INSURANCE_FUND"}),
        ("binance", BINANCE, {"X": "ADL"}),
        *(("polygon", POLYGON, {"c": [12, code]}) for code in (15, 16, 38, 201)),
        *(("alpaca", {**ALPACA, "c": ["@", "I"]}, {"c": ["@", code]}) for code in "MQ9"),
    ],
)
def test_what_is_no_trade_is_skipped(preset, trade, change):
    decoded = decode([trade, {**trade, **change}, trade], f"--format {preset}")
    assert (sources(decoded), decoded.skipped, decoded.refusals) == ([0, 2], 1, [])


def test_a_condition_narrows_what_a_preset_leaves_out_unless_it_asks_for_that():
    trades = [{**ALPACA, "c": codes} for codes in (["I"], ["I", "M"], ["@"])]
    assert sources(decode(trades, "--format alpaca --where c=I")) == [0]
    assert sources(decode(trades, "--format alpaca --where c=M")) == [1]


def test_coinbases_newest_first_lists_are_put_in_order():
    trades = [{**COINBASE, "trade_id": str(n), "price": n} for n in (101, 100, 99, 9, 8)]
    decoded = decode(
        [advanced_trade(*trades[:3]), advanced_trade(*trades[3:])], "--format coinbase"
    )
    assert decoded.ticks.prices.tolist() == [99, 100, 101, 8, 9]


def test_polygons_fractions_facilities_and_mixed_markets():
    message = [
        {**POLYGON, "trfi": 201, "s": 0, "ds": "0.5"},
        {**POLYGON, "ev": "XT", "pair": "Y"},
        {**POLYGON, "trfi": 202},
    ]
    decoded = decode([message], "--format polygon --dedupe trade_id")
    assert decoded.identities == [("X", "4:201:7"), ("Y", "4:7"), ("X", "4:202:7")]
    assert (decoded.ticks.sizes.tolist(), decoded.skipped) == ([0.5, 5, 5], 0)
    assert rows(decode([message], "--format polygon --field size=s"))[0][3] == 0


@pytest.mark.parametrize("preset", PRESETS)
def test_a_message_that_was_encoded_twice_is_refused_as_such(preset):
    decoded = decode([encode(encode(BINANCE).decode())], f"--format {preset}")
    assert (decoded.skipped, len(decoded.refusals)) == (0, 1)
    assert "JSON inside a JSON string" in decoded.refusals[0].detail


def test_so_is_a_trade_inside_a_message_but_not_other_text():
    decoded = decode([{"data": encode(BINANCE).decode()}, b'"pong"'], "--format binance")
    assert (decoded.skipped, len(decoded.refusals)) == (1, 1)
    assert "JSON inside a JSON string" in decoded.refusals[0].detail
