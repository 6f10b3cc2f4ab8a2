"""The same three ticks, saved in many ways."""

import bz2
import gzip
import io
import json
import lzma
import sys
import zipfile
from datetime import UTC, datetime
from decimal import Decimal
from importlib import import_module

import polars as pl
import pytest

from tests.files.reading import read
from tickstats._files import tables
from tickstats._files.options import Needs

CLEAN = "symbol,time,price\n007,1700000000,1.5\nNA,1700000001,1234.25\nBrät,1700000002,3\n"
ROWS = [line.split(",") for line in CLEAN.splitlines()[1:]]
TICKS = [(name, int(time) * 10**9, float(price)) for name, time, price in ROWS]


def each(template, header=""):
    return header + "".join(template.format(*row) + "\n" for row in ROWS)


def as_parquet(write=pl.DataFrame.write_parquet, **columns):
    buffer = io.BytesIO()
    write(pl.DataFrame({"Symbol": [row[0] for row in ROWS], **columns}), buffer)
    return buffer.getvalue()


def as_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


INSTANTS = pl.Series([datetime.fromtimestamp(int(row[1]), UTC) for row in ROWS])
PRICES = [tick[2] for tick in TICKS]
SEMICOLONS = CLEAN.replace(",", ";")
OBJECTS = [dict(zip(("id", "ts", "price"), row, strict=True)) for row in ROWS]
SAVED = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
    "unicode text from a spreadsheet": CLEAN.replace(",", "\t")
    .replace("\n", "\r\n")
    .encode("utf-16"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "decomposed accents": CLEAN.replace("ä", "a\u0308"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": each("  {:8}{}\t {:>9} ", "# symbol  time  price\n"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "spaced thousands": SEMICOLONS.replace(".", ",").replace("1234", "1\u00a0234"),
    "quoted thousands": CLEAN.replace("1234.25", '"$1,234.25"'),
    "quoted decimal commas": each('{},{},"{}"', "symbol,time,price\n").replace(".", ","),
    "quoted and spaced": each('"{}", "{}", "{}"', '"symbol", "time", "price"\n'),
    "title": "Trades of 14 November 2023, 22:13\nDate,2023-11-14\n,,\n\n" + CLEAN,
    "title without a header": each("{},{},{}", "Trades 2023\n\n"),
    "padded title without a header": each("{},{},{}", "Trades,,\n,,\n"),
    **{
        f"no header, thousands in times: {mark!r}": each("{};{};{}")
        .replace(".", "." if mark == "," else ",")
        .replace("1700000", f"1{mark}700{mark}000{mark}")
        for mark in ",. \u00a0'"
    },
    "ruled": each(" {} | {} | {}", " symbol | time | price\n--------+------+------\n"),
    "names in another language": "Symbol;Datum;Uhrzeit;Kurs\n"
    + "".join(f"{n};14.11.2023;22:13:2{t[-1]};{p}\n" for n, t, p in ROWS),
    "time of day under another name": "id,date,hms,price\n"
    + "".join(f"{n},20231114,22132{t[-1]},{p}\n" for n, t, p in ROWS),
    "separator line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "joined files": CLEAN.replace("\nNA", "\nsymbol,time,price\nNA"),
    "trailing separators": each("{},{},{},", "symbol,time,price\n"),
    "unnamed last cells": each("{},{},{},sold", "symbol,time,price\n"),
    "date and time under one name": "symbol Time price\n"
    + "".join(f"{n} 2023-11-14 22:13:2{t[-1]} {p}\n" for n, t, p in ROWS),
    "left-out last cells": each("{},{},{}", "symbol,time,price,note\n"),
    "vendor's names": each("{},{},{}", "<TICKER>,Time (UTC),Last Price\n"),
    "other columns": each("0,9,{},x,,{},{},5", ",ID,Ticker,side,,TimeStamp,PRICE,value\n"),
    "unnamed time": each("{1},{0},{2}", ",id,value\n"),
    "unknown price": each("{},{},{}", "id,time,Kurs\n"),
    "price beside amount": each("{},{},9,{}", "symbol,time,amount,price\n"),
    "line break in a cell": each('{},"a\n""b"",c",{},{}', "symbol,note,time,price\n"),
    "stray quote": each('{},5" disk,{},{}', "symbol,note,time,price\n"),
    "other bytes in an unused cell": each("{},{},{},@", "id,time,price,note\n")
    .encode()
    .replace(b"@", b"\xe9"),
    "no header": each("{},{},{}"),
    "no header, time first": each("{1} {0} {2}"),
    "no header, with side and size": each("{1},{0},buy,{2},10"),
    "json": each('{{"id": "{}", "timestamp": {}, "value": {}}}'),
    "json with text": each('\n{{"Symbol": "{}", "Time": "{}", "Price": "{}", "x": {{}}}}').encode(
        "utf-16"
    ),
    "json from a log": each('{{"id": "{}", "@timestamp": {}, "value": {}}}'),
    "json array": json.dumps(OBJECTS),
    "json array, indented": json.dumps(OBJECTS, indent=2),
    "json array, an item a line": "[" + ",\n".join(map(json.dumps, OBJECTS)) + "]",
    "json, indented": "\n".join(json.dumps(each, indent="\t") for each in OBJECTS),
    "zip": as_zip({"day/": "", "day/a.csv": CLEAN, "__MACOSX/day/._a.csv": "\0"}),
    "zipped parquet": as_zip({"a": as_parquet(time=INSTANTS, price=PRICES)}),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "feather": as_parquet(pl.DataFrame.write_ipc, time=INSTANTS, price=PRICES),
    "binance": each('{{"data": {{"e": "trade", "s": "{}", "T": {}000, "p": "{}"}}}}\n{{"id": 1}}'),
    "parquet": as_parquet(time=INSTANTS.dt.convert_time_zone("Asia/Kolkata"), price=PRICES),
    "parquet, other types": as_parquet(
        date=INSTANTS.dt.date(),
        time=INSTANTS.dt.time(),
        price=[Decimal(row[2]) for row in ROWS],
        flags=[[1], [], None],
    ),
    "parquet, gzipped": gzip.compress(as_parquet(ts=INSTANTS.dt.epoch("ns"), px=PRICES)),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_gives_the_clean_result(write, name):
    assert read(write(SAVED[name])) == TICKS


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_rows_and_their_lines_survive_block_boundaries(write, encoding):
    rows = [f'"日\r\n{at}",{at},{at}.5\r\n' + "\r\n" * (at % 2) for at in range(300)]
    path = write(("id,time,price\r\n" + "".join(rows)).encode(encoding))
    assert read(path, "line", "instrument", "value") == [
        (2 + 2 * at + at // 2, f"日\n{at}", at + 0.5) for at in range(300)
    ]


def test_zstd(write):
    zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    path = write(zstd.compress(b"1 2\n") + zstd.compress(b"3 4\n"), "IBM.csv.zst")
    assert read(path) == [("IBM", 10**9, 2), ("IBM", 3 * 10**9, 4)]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("is_array", [True, False])
def test_indented_json_keeps_its_lines(write, is_array):
    trades = [{"time": 1, "price": at % 2} for at in range(100)]
    texts = [json.dumps(each, indent=1) for each in ([trades] if is_array else trades)]
    assert read(write("\n".join(texts)), "line", "value") == [
        (1 + is_array + 4 * at, at % 2) for at in range(100)
    ]


@pytest.mark.parametrize("each", [None, "results"])
def test_json_on_one_line_may_be_larger_than_a_kafka_message(write, each):
    trades = [{"time": at, "price": 1, "note": "x" * 1_000} for at in range(3_000)]
    path = write(json.dumps({each: trades} if each else trades))
    assert read(path, "time_ns", flags={"each": each}) == [(at * 10**9,) for at in range(3_000)]


def test_parquet_is_read_in_pieces(write, monkeypatch):
    monkeypatch.setattr(tables, "PIECE_ROWS", 2)
    assert read(write(SAVED["parquet"], "a[1].parquet"), "line") == [(1,), (2,), (3,)]


@pytest.mark.parametrize(
    ("text", "tick"),
    [
        ("1315922016,5.8,0.25\n", ("ticks", 1315922016 * 10**9, 5.8, 0.25)),
        ("007,1000,1.5\n", ("007", 10**12, 1.5)),
        ("NA,1000,1.5\n", ("NA", 10**12, 1.5)),
        ("B,1000,1.5,S\n", ("B", 10**12, 1.5)),
        ("02.01.1970;00:00:01;1,5\n", ("ticks", 86_401 * 10**9, 1.5)),
        ("7,1700000000,1.5\n", ("7", 17 * 10**17, 1.5)),
        ("1000 1,5\n", ("ticks", 10**12, 1.5)),
        ("19700102;000001;1.5;3\n", ("ticks", 86_401 * 10**9, 1.5, 3)),
        ("1970-01-02 00:00:01 1.5\n", ("ticks", 86_401 * 10**9, 1.5)),
        ("1700000000;1 234,5;7\n", ("ticks", 17 * 10**17, 1234.5, 7)),
        ("1700000000;1\u00a0234,5 €;7\n", ("ticks", 17 * 10**17, 1234.5, 7)),
        ("1700000000,(2.5),7\n", ("ticks", 17 * 10**17, -2.5, 7)),
        ("100 200,5\n", ("ticks", 10**11, 200.5)),
        ("1970-01-02,1500\n", ("ticks", 86_400 * 10**9, 1500)),
        ("1970-01-02 00:00:01\t1.5\n", ("ticks", 86_401 * 10**9, 1.5)),
    ],
)
def test_columns_without_a_header(write, text, tick):
    columns = ("instrument", "time_ns", "value", "size")[: len(tick)]
    assert read(write(text), *columns, needs=Needs.TICKS) == [tick]


@pytest.mark.parametrize("price", ["(1,234.5)", "($1,234.50)", "1234.5-", "(1.234,50 €)"])
def test_an_accountants_negative(write, price):
    assert read(write(f"time;price\n1;{price}\n"), "value") == [(-1234.5,)]


def test_the_mapping_flags_on_columns(run):
    text = "k;d;c;p.x;side\nA;20240102;10:00;1999;buy\nA;20240102;10:01;5;sell\n"
    flags = ["instrument=1", "timestamp=d+C", "amount=p.x"]
    arguments = [f"--field={flag}" for flag in flags] + ["--where=side!=sell", "--price-scale=0.01"]
    assert run("rolling", text, *arguments).rows == [
        ["A", "20240102 10:00", "19.99", "1", *["19.99"] * 3]
    ]


def test_the_mapping_flags_on_json(run):
    text = (
        '{"m": {"s": "A"}, "trades": [[1, "2.5", "T"], [2, 9, "Q"], [3, NaN, "T"]]}\n{"ping": 1}\n'
    )
    flags = ["--each=$", "--field=instrument=$.m.s", "--field=timestamp=trades.0.0"]
    assert run("summarize", text, *flags, "--field=amount=trades.0.1", "--skip-bad").rows == [
        ["A", "1", "1", "1", "2.5", "0", "0"]
    ]
    trades = [{"t": 1, "px": 2, "k": 1}, {"t": 2, "px": 9}, {"t": 3, "px": float("nan"), "k": 1}]
    text = json.dumps({"s": "A", "trades": trades})
    flags = ["--each=trades", "--field=instrument=$.s", "--where=k=1"]
    assert run("summarize", text, *flags).rows == [["A", "1", "1", "1", "2", "0", "1"]]


@pytest.mark.parametrize("flags", [["--format", "coinbase"], []])
def test_a_preset_takes_only_trades(run, flags):
    trade = '{"type": "match", "product_id": "A", "price": "2", "time": "2024-01-01T00:00:00Z"}\n'
    others = '{"type": "heartbeat"}\n' + trade.replace("match", "open").replace('"A"', '"B"')
    outcome = run("summarize", trade + others, *flags)
    assert [row[:2] for row in outcome.rows] == [["A", "1"]]
    assert "2 messages held no trade, the first at line 2" in outcome.errors


@pytest.mark.usefixtures("small_blocks")
def test_spellings_are_learnt_from_the_first_rows_that_are_kept(run):
    text = "id;time;price\n" + "A;1;1\n" * 100 + "B;201610270959;1,5\nB;201610271001;2\n"
    assert [row[2:4] for row in run("rolling", text, "--where=id=B").rows] == [
        ["1.5", "1"],
        ["2", "1"],
    ]


@pytest.mark.parametrize("name", ["clean", "json", "binance", "parquet"])
def test_the_instrument_column_can_be_ignored(run, name):
    flags = ["--field=instrument=@none", *["--format=binance"] * (name == "binance")]
    assert [row[:2] for row in run("summarize", SAVED[name], *flags).rows] == [["ticks", "3"]]
