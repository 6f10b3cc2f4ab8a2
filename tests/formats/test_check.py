"""`tickstats check`, on files and on a real topic."""

import gzip
import json

import pytest
from click.testing import CliRunner

from tests.formats import schemas
from tests.formats.decoding import T_TEXT, encode, tick
from tests.formats.publishing import now_ms, publish
from tests.formats.test_feeds import BINANCE, CHATTER, TRADES
from tests.support.ports import free_port
from tickstats import _check
from tickstats._decode.protocol import LooseRecord
from tickstats_cli.main import main


def check(*flags, given=None):
    return CliRunner().invoke(main, ["check", *flags], input=given, catch_exceptions=False)


def lines(messages):
    return b"\n".join(map(encode, messages))


def test_each_message_is_shown_with_its_outcome():
    messages = [BINANCE, {"result": None}, {**BINANCE, "p": "?"}, BINANCE]
    result = check("-", "--format", "binance", "--dedupe", "trade_id", given=lines(messages))
    assert result.exit_code == 0
    first, second, third, fourth, _, summary = result.output.splitlines()
    assert first == f"line 1  tick       {T_TEXT}+00:00  X  12.34  size 5.0"
    assert second == 'line 2  skipped    {"result": null}'
    assert third.startswith("line 3  refused    amount (p): '?' is not a decimal number")
    assert fourth.startswith("line 4  duplicate")
    assert summary == (
        "4 messages: 1 tick of 1 instrument, 1 duplicate, 1 skipped, 1 refused (1 bad_field)"
    )


@pytest.mark.parametrize("preset", TRADES)
def test_when_nothing_decodes_it_names_the_preset_that_would(preset):
    result = check("-", given=lines(CHATTER[preset] + TRADES[preset]))
    assert result.exit_code == 1
    assert f"Try --format {preset}, which finds {len(TRADES[preset])} tick" in result.stderr


def test_when_no_preset_fits_it_names_the_flags():
    result = check("-", given=lines([{"px": 1}]))
    assert result.exit_code == 1
    assert "--field NAME=PATH" in result.stderr


@pytest.mark.parametrize(
    ("text", "encoding", "last_line"),
    [
        ("{0}\r\n\r\n{0}\r\n", "utf-8-sig", 3),
        ("{0}\r{0}", "utf-16", 2),
        ("{1}\n{1}\n", "utf-8", 6),
        ("[\n{0},\n{0}\n]\n", "utf-8", 1),
    ],
)
def test_files_as_people_save_them(text, encoding, last_line):
    message = tick(instrument="日経\N{LINE SEPARATOR}")
    spellings = (json.dumps(message, ensure_ascii=False, indent=indent) for indent in (None, 2))
    output = check("-", given=text.format(*spellings).encode(encoding)).output
    assert "2 ticks of 1 instrument, 0 skipped, 0 refused" in output
    assert output.splitlines()[1].startswith(f"line {last_line}  tick")
    assert "日経" in output


def test_it_proposes_a_command_line_and_leaves_the_doubtful_flags_to_the_user():
    message = {"Symbol": "X", "Price": 2, "amount": 5, "side": "BUY", "id": 7, "ts": now_ms()}
    advice = check("-", given=lines([message])).stderr
    fields = ("instrument=Symbol", "amount=Price", "timestamp=ts", "size=amount")
    assert f"  tickstats check - --field {' --field '.join(fields)}\n" in advice
    assert "add --buy-when side=BUY" in advice
    assert "add --field trade_id=id --dedupe trade_id" in advice


@pytest.mark.parametrize("flag", ["--field=size=qty", "--where=qty!=0"])
def test_it_warns_of_a_path_that_never_matches(flag):
    result = check("-", flag, given=lines([tick(sz=3)]))
    assert result.exit_code == 0
    assert "names 'qty', which no message has" in result.output
    assert "sz (3)" in result.output
    assert "Warning" not in check("-", flag, given=lines([tick(), tick(qty=3)])).output


def test_it_warns_when_other_messages_count_as_ticks():
    given = lines([tick(type="trade"), tick(type="quote")])
    assert "Keep the trades with --where type=trade" in check("-", given=given).output
    assert "Warning" not in check("-", "--where=type=trade", given=given).output


def test_it_says_which_command_reads_columns(tmp_path):
    (path := tmp_path / "day.gz").write_bytes(gzip.compress(b"time,price\n1,2\n"))
    result = check(str(path))
    assert (result.exit_code, f"`tickstats summarize {path}`" in result.stderr) == (1, True)


def test_it_shows_sides_cancels_and_corrections():
    trade = tick(instrument="X", trade_id=4, side="sell")
    given = lines(
        [trade, {**trade, "action": "correct", "amount": 9}, {**trade, "action": "cancel"}]
    )
    first, second, third, _, summary = check("-", given=given).output.splitlines()
    assert first.endswith("  sell")
    assert second.startswith(f"line 2  correct    {T_TEXT}+00:00  X  trade 4  becomes 9.0")
    assert third == f"line 3  cancel     {T_TEXT}+00:00  X  trade 4"
    assert "1 tick of 1 instrument, 1 cancel, 1 correction, 0 skipped" in summary


def test_times_without_an_offset_need_a_zone():
    given = lines([{"sym": "X", "px": 2, "time": "2024-01-01 09:00:00"}])
    assert "add --timezone" in check("-", given=given).stderr
    assert "time --timezone Asia/Tokyo" in check("-", "--timezone=Asia/Tokyo", given=given).stderr


def test_it_offers_signed_sizes_only_where_they_help():
    assert "add --signed-size" in check("-", given=lines([tick(), tick(size=-1)])).output
    assert "--signed-size" not in check("-", given=lines([tick(), tick(size="x")])).output


def test_it_offers_no_flag_for_what_is_no_message():
    advice = check("-", given=json.dumps(json.dumps(tick()))).stderr
    assert "No flag helps" in advice


def test_a_rare_refusal_is_not_buried_under_ticks():
    given = lines([tick(size=-1), *[tick()] * 30])
    assert check("-", given=given).output.count("\n") == 1 + 10 + 3
    assert "must not be negative" in check("-", given=given).output
    assert check("-", "--all", given=given).output.count("  tick  ") == 30
    assert "the file may hold more" in check("-", "--messages", "5", given=given).output


def test_messages_cannot_steer_the_terminal():
    output = check("-", given=lines([tick(instrument="\x1b]0;x\x07\n")]) + b"\n\x1b[2J\xff").output
    assert output.replace("\n", "").isprintable()
    assert r"\x1b]0;x\x07\n" in output


def test_a_file_stands_in_for_the_key_and_the_records_time():
    flags = ["--field", "instrument=@key", "--field", "timestamp=@timestamp"]
    assert "(key)  2.0" in check("-", *flags, given=b'{"price": 2}').output


def test_it_needs_messages_from_one_place():
    assert check().exit_code == 2
    empty = check("-", given=b"\n")
    assert (empty.exit_code, "there are no messages" in empty.stderr) == (1, True)


def test_it_samples_the_end_of_every_partition(kafka):
    topic = kafka.create_topic(partitions=3)
    publish(kafka, topic, [tick(amount=n, timestamp=now_ms()) for n in range(50)], partition=0)
    marker = LooseRecord(None, b"tickstats-reset", record_headers=[("tickstats-reset", b"1")])
    publish(kafka, topic, [b"{oops", marker], partition=2)
    output = check("--brokers", kafka.address, "--topic", topic, "--messages", "4").output
    places = [line.split()[:2] for line in output.splitlines()[:4]]
    assert places == [
        [f"{topic}/0@48", "tick"],
        [f"{topic}/0@49", "tick"],
        [f"{topic}/2@0", "refused"],
        [f"{topic}/2@1", "skipped"],
    ]
    assert "@timestamp" not in output


def test_it_notices_a_delayed_feed(kafka):
    topic = kafka.create_topic()
    publish(kafka, topic, [tick(timestamp=now_ms() - 900_000)])
    output = check("--brokers", kafka.address, "--topic", topic).output
    assert "behind their records'" in output
    assert "--field timestamp=@timestamp" in output


def test_it_reads_through_a_registry_or_says_why_not(kafka, registry, monkeypatch):
    topic = kafka.create_topic()
    publish(kafka, topic, [registry.add(schemas.AVRO_TRADE) + schemas.avro()])
    flags = ["--brokers", kafka.address, "--topic", topic]
    assert "add --schema-registry URL" in check(*flags).stderr
    assert "X  12.34" in check(*flags, "--schema-registry", registry.url).output
    registry.failure = 401
    monkeypatch.setattr(_check, "REGISTRY_PATIENCE_S", 1)
    result = check(*flags, "--schema-registry", registry.url)
    assert (result.exit_code, "the schema registry at" in result.stderr) == (1, True)


def test_a_missing_topic_or_broker_is_named(kafka, monkeypatch):
    missing = check("--brokers", kafka.address, "--topic", "misspelt")
    assert (missing.exit_code, "'misspelt' does not exist" in missing.stderr) == (1, True)
    monkeypatch.setattr(_check, "_KAFKA_TIMEOUT_S", 0.3)
    down = check("--brokers", f"127.0.0.1:{free_port()}")
    assert (down.exit_code, "Kafka is not answering" in down.stderr) == (1, True)
