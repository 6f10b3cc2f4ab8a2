"""Both lanes give every message the same outcome."""

from random import Random

import pytest

from tests.compiled.messages import DEDUPES, FEEDS, Lanes, make_records, outcome
from tests.formats.decoding import T, encode, format_for, record, rows, tick
from tests.support.waiting import wait_until
from tickstats import _compiled


@pytest.mark.parametrize("dedupe", DEDUPES)
@pytest.mark.parametrize("flags", FEEDS)
def test_the_lanes_agree_on_sound_and_damaged_messages(flags, dedupe):
    random = Random(flags + dedupe)
    for trade_ids in (False, True):
        lanes = Lanes(flags + dedupe, trade_ids)
        sound = make_records(random, FEEDS[flags], 100, 0)
        assert lanes.scanned_share(sound) > 0.8
        lanes.compare(sound)
        for _ in range(10):
            lanes.compare(make_records(random, FEEDS[flags], 50, 0.7))
            lanes.compare(make_records(random, FEEDS[flags], 80, 0.5, are_alike=True))


def test_a_run_that_was_scanned_ahead_reads_the_same_whole_again_and_in_part():
    records = make_records(Random(0), FEEDS[""], 100, 0.3)
    decoder = format_for().run_decoder()
    plain, ahead = (_compiled.extension.Run.of(records) for _ in range(2))
    decoder.scan_ahead(ahead)
    assert ahead.scanned is not None
    assert outcome(decoder.decode(ahead[30:70])) == outcome(decoder.decode(plain[30:70]))
    for _ in range(2):
        assert outcome(decoder.decode(ahead)) == outcome(decoder.decode(plain))


def test_decimals_of_up_to_15_digits_are_the_nearest_doubles():
    random, texts = Random(0), []
    for _ in range(20_000):
        digits = str(random.randrange(10 ** random.randrange(1, 16)))
        places = random.randrange(1, 19)
        texts.append(f"{digits[:-places] or 0}.{digits[-places:].zfill(places)}")
    records, lanes = [record(tick(amount=text)) for text in texts], Lanes("", False)
    assert lanes.scanned_share(records) == 1
    decoded = lanes.compiled.decode(_compiled.extension.Run.of(records))
    assert decoded.ticks.prices.tolist() == list(map(float, texts))


def test_nothing_after_a_message_that_is_held_back_is_taken():
    slow = encode([tick(instrument="é", amount="x")] * 15_000)
    run = _compiled.extension.Run.of([record(each) for each in (tick(), slow, tick(amount=2))])
    decoder = format_for().run_decoder()
    first = decoder.decode(run)
    assert [row[1] for row in rows(first)] == ([12.3] if first.held_from == 1 else [12.3, 2])
    rest = wait_until(lambda: (done := decoder.decode(run[1:])).held_from is None and done)
    assert ([row[1] for row in rows(rest)], rest.places.tolist()) == ([2], [1])


def test_a_mapping_that_the_scanner_has_no_room_for_is_read_all_the_same():
    message = 5
    for _ in range(12):
        message = {"a": message}
    decoder = format_for("--field amount=" + ".".join("a" * 12)).run_decoder()
    run = _compiled.extension.Run.of([record(tick() | message)])
    assert decoder.decode(run).ticks.prices.tolist() == [5]


def test_a_trade_with_a_bad_exchange_has_no_id_whatever_its_neighbours_hold():
    trade = {"ev": "T", "sym": "A", "p": 1, "t": T, "i": 108, "x": 4}
    lanes, bad = Lanes("--format polygon", True), record(trade | {"trfi": 0.5})
    for records in ([bad], [bad, record(trade | {"x": True})]):
        lanes.compare(records)
        assert lanes.compiled.decode(records).trade_ids[0] is None
