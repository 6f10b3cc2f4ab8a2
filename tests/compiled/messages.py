"""Seeded messages, sound and damaged, and the comparison of the two lanes' outcomes for them."""

import json
import re
from dataclasses import replace

import numpy as np

from tests.formats.decoding import T, format_for, sources
from tickstats import _compiled
from tickstats._decode.protocol import LooseRecord

VALUES = [
    *("null", "true", "false", "0", "-0", "1", "2", "15", "-3", "7", "1.0", "-0.0", "0.1", "1e3"),
    *("01", "1.", ".5", "-", "NaN", "1E-2", "0.30000000000000004", "123456789.123456", "9" * 15),
    *("0." + "0" * 17 + "1", "1" + "0" * 19, "18446744073709551617", "1844674407370955161.7"),
    *("9" * 16, "9" * 19, "9" * 30, "9" * 40, "0." + "0" * 21 + "1", "0." + "0" * 22 + "1"),
    *("99999999999", "100000000000", "1700000000.123456789123", "9223372036854775807"),
    *('""', '" 1"', '"1_0"', '"+1"', '"007.50"', '"1."', '"-"', '"-2.5"', '"0"', '"15"', '"null"'),
    *('"buy"', '"sell"', '"BUY"', '"cancel"', '"correct"', '"x"', '"c"', '"t"', '"NA"', '"trade"'),
    *('"é"', r'"\u0041"', r'"a\"b"', '"{}"', '"NaN,"', f'"{"n" * 254}"', f'"{"n" * 257}"'),
    *("[]", "{}", "[1,15]", '["M"]', "[null]", "[[2]]", "[2.0]", '{"a":1}', "[" * 20 + "]" * 20),
    *('"2024-02-29T23:59:59Z"', '"2023-02-29T00:00:00Z"', '"2023-11-14 22:13:60z"'),
    *('"2023-11-14T22:13:20"', '"2023-11-14T22:13:20.+01:00"', '"2023-11-14T22:13:20-0130"'),
    *('"1999-12-31T23:59:59Z"', '"2100-03-01T00:00:00Z"', '"1700000000123"', '"1700000000.5"'),
]
KEYS = ["price", "amount", "action", "symbol", "size", "side", "data", "ds", "X", "c", "0", "trfi"]
_SCALAR = re.compile(r'(?<=[:\[,])("[^"]*"|[-0-9.]+|true|false)(?=[,\]}])')
_MEMBER = re.compile(r'"\w+":("[^"]*"|[-0-9.]+),?')


class Trade:
    def __init__(self, random):
        self.name = random.choice(["IBM.N", "BTC-USD", "A", "n" * 45, f"S{random.randrange(999)}"])
        self.price = round(random.uniform(-1, 10) ** random.randrange(1, 8), random.randrange(8))
        self.size = round(random.uniform(0, 50), random.randrange(5))
        self.ms, self.id = T + random.randrange(-9_000, 9_000), random.randrange(1, 120)
        self.side = random.choice(["buy", "sell"])
        self.epoch = random.choice([self.ms, self.ms, self.ms // 1_000, self.ms * 10**6 + 7])
        moment = np.datetime64(random.randrange(946_000_000, 4_103_000_000), "s")
        fraction = random.choice(["", ".5", f".{random.randrange(10**6):06}", ".1234567891"])
        self.time = f"{moment}{fraction}{random.choice(['Z', 'Z', '+05:30', '-08:00'])}"


def _own(t):
    full = {"size": t.size, "side": t.side, "trade_id": t.id} if t.id % 3 else {}
    named = {"instrument": t.name} if t.id % 11 else {}
    return {**named, "amount" if t.id % 7 else "price": t.price, "timestamp": t.epoch, **full}


def _binance(t):
    trade = {"e": ["trade", "aggTrade"][t.id % 2], "a": t.id, "t": t.id + 1, "s": t.name}
    trade |= {"p": f"{t.price:.8f}", "q": str(t.size), "T": t.ms, "m": t.side == "buy"}
    return {"stream": "a@trade", "data": trade} if t.id % 3 else trade


def _coinbase(t):
    trade = {"type": "match", "trade_id": str(t.id), "side": t.side.upper() if t.id % 2 else t.side}
    return trade | {
        "size": str(t.size),
        "price": str(t.price),
        "product_id": t.name,
        "time": t.time,
    }


def _kraken(t):
    trade = {"symbol": t.name, "side": t.side, "price": t.price, "qty": t.size}
    return trade | {"trade_id": t.id, "timestamp": t.time}


def _consolidated(t):
    trade = {"ev": ["T", "XT"][t.id % 2], "T": "t", "sym": t.name, "pair": t.name, "S": t.name}
    trade |= {"p": t.price, "s": t.size, "t": t.epoch, "i": t.id, "x": 4, "c": [t.id % 20, "@"]}
    return trade | ({"ds": "1.5", "tks": "B", "trfi": 201} if t.id % 3 else {})


def _one_or_list(shape):
    return lambda trades: shape(trades[0]) if len(trades) == 1 else list(map(shape, trades))


def _coinbase_feeds(trades):
    if len(trades) == 1:
        return _coinbase(trades[0])
    events = [{"trades": list(map(_coinbase, part))} for part in (trades[:2], trades[2:])]
    return {"channel": "market_trades", "events": events}


def _finnhub(trades):
    data = [{"s": t.name, "p": t.price, "v": t.size, "t": t.ms} for t in trades]
    return {"type": "trade", "data": data}


def _by_position(trades):
    return [7, [[t.id, t.ms, t.size * (-1) ** t.id, t.price] for t in trades], "XBT"]


def _nested(t):
    return {"hd": {"id": t.id, "ts": t.ms / 1_000}, "px": t.price, "kind": t.id % 4, "b": t.id % 2}


FEEDS = {
    "": _one_or_list(_own),
    "--timezone Europe/Berlin": _one_or_list(_own),
    "--field instrument=@key --field timestamp=@timestamp --where @key!=K2": _one_or_list(_own),
    "--format binance": _one_or_list(_binance),
    "--format coinbase": _coinbase_feeds,
    "--format kraken": lambda trades: {"channel": "trade", "data": list(map(_kraken, trades))},
    "--format finnhub --field trade_id=t": _finnhub,
    "--format polygon": _one_or_list(_consolidated),
    "--format alpaca": _one_or_list(_consolidated),
    "--each 1 --field instrument=$.2 --field trade_id=0 --field timestamp=1 --field size=2"
    " --field amount=3 --signed-size": _by_position,
    "--field instrument=hd.id --field timestamp=hd.ts --field amount=px --time-unit s"
    " --price-scale 0.01 --where kind!=2.0 --buy-when b=1 --cancel-when kind=15": _one_or_list(
        _nested
    ),
}
DEDUPES = ["", " --dedupe trade_id", " --dedupe timestamp"]


def sound_message(random, shape):
    trades = [Trade(random) for _ in range(random.choice([1, 1, 1, 2, 5]))]
    return json.dumps(shape(trades), separators=(",", ":"))


def damaged(random, text):
    """Mostly still JSON, as that is where two readers can disagree."""
    for _ in range(random.choice([1, 1, 2, 3])):
        pattern, replacement = random.choice(
            [
                *[(_SCALAR, random.choice(VALUES))] * 4,
                (_MEMBER, ""),
                (_MEMBER, r"\g<0>\g<0>"),
                (_MEMBER, rf'"{random.choice(KEYS)}":{random.choice(VALUES[:45])},\g<0>'),
                (re.compile("[,:{}]"), random.choice([r" \g<0>\n", r"\t\g<0>\r", r"\g<0>\g<0>"])),
                (re.compile(r"\{[^{}]*\}"), random.choice([r"[\g<0>]", "null", "[]", "3", '"{}"'])),
            ]
        )
        if found := list(pattern.finditer(text)):
            match = random.choice(found)
            new = match.expand(replacement) if r"\g<" in replacement else replacement
            text = text[: match.start()] + new + text[match.end() :]
    value = bytearray(text.encode())
    if value and random.random() < 0.3:
        at = random.randrange(len(value))
        byte = random.choice([random.randrange(256), *b'\0"\\,.-09eZ:]}'])
        value[at : at + random.choice([0, 1, 1, 4, len(value)])] = [byte] * random.randrange(2)
    return bytes(value)


def make_records(random, shape, count, damaged_share, are_alike=False):
    """Of messages that are alike, the scanner reads most by the shape of one before them."""
    records, model = [], sound_message(random, shape)
    for _ in range(count):
        text = model if are_alike else sound_message(random, shape)
        if are_alike and random.random() < 0.2:
            text = f"[{text},{text}]"
        value = damaged(random, text) if random.random() < damaged_share else text.encode()
        key, time_ms = random.choice([b"K1", b"K2"]), T
        if random.random() < damaged_share / 8:
            key = random.choice([None, b"", b"\0a", b"\xff", "é".encode(), b"k" * 300])
            value, time_ms = random.choice([value, value, None, b""]), random.choice([-1, 0, T])
        records.append(LooseRecord(value, key, time_ms))
    return records


def outcome(decoded):
    """Everything that the service reads, with each double's very bits."""
    ticks = decoded.ticks
    return {
        "instruments": list(ticks.instruments),
        "prices": [price.hex() for price in ticks.prices.tolist()],
        "sizes": [size.hex() for size in ticks.sizes.tolist()],
        "timestamps": ticks.timestamps_ms.tolist(),
        "sides": [0] * len(ticks) if ticks.sides is None else ticks.sides.tolist(),
        "places": sources(decoded),
        "refusals": [(one.place, one.reason) for one in decoded.refusals],
        "skipped": decoded.skipped,
        "identities": list(decoded.identities or ()),
        "trade_ids": list(decoded.trade_ids or ()),
        "amendments": decoded.amendments,
    }


class Lanes:
    def __init__(self, flags, trade_ids):
        self.flags, format = flags, format_for(flags)
        format = replace(format, prefix="Né:" if format.timezone else "")  # No flag sets one.
        self.compiled = format.run_decoder(trade_ids=trade_ids)
        self._python = format.decoder(trade_ids=trade_ids)

    def compare(self, records):
        compiled = outcome(self.compiled.decode(_compiled.extension.Run.of(records)))
        python = outcome(self._python.decode(records, [record.value() for record in records]))
        if compiled != python and len(records) > 1:
            for record in records:
                self.compare([record])
        assert compiled == python, f"{self.flags!r} on {records}:\n{compiled}\n{python}"

    def scanned_share(self, records):
        left = self.compiled._scanner.scan(_compiled.extension.Run.of(records))[-1]
        return 1 - len(left) / len(records)
