"""Messages that are slow to decode."""

import threading

import pytest

from tests.formats.decoding import decode, encode, events, offer, sources, tick
from tests.support.waiting import wait_until
from tickstats._decode.format import Format
from tickstats._decode.mapped import LARGE_MESSAGE_BYTES, MappedDecoder
from tickstats._decode.trades import MAX_REFUSALS_EACH


def among_junk(junk, count):
    return b"[%s%s]" % ((junk + b",") * count, encode(tick(amount=2)))


@pytest.mark.parametrize("junk", [b"1", b"{}", b"[]", b'{"amount":NaN}'])
def test_a_flood_of_junk_costs_no_good_trade_and_few_refusals(junk):
    decoded = decode([among_junk(junk, 20_000), among_junk(junk, 3)])
    assert events(decoded) == [2, 2]
    assert [each.place for each in decoded.refusals] == [0] * (MAX_REFUSALS_EACH + 1) + [1] * 3
    assert decoded.refusals[MAX_REFUSALS_EACH].detail.startswith("19,900 more of this message")


def test_a_slow_message_holds_back_its_partition_and_not_the_caller(monkeypatch):
    may_finish, decode_now = threading.Event(), MappedDecoder.decode

    def decode_slowly(decoder, records, values):
        if any(len(value) > LARGE_MESSAGE_BYTES for value in values):
            assert may_finish.wait(10)
        return decode_now(decoder, records, values)

    monkeypatch.setattr(MappedDecoder, "decode", decode_slowly)
    decoder = Format().decoder(on_loop=True)
    cancel = tick(action="cancel")
    messages = [tick(amount=0), tick(amount="1"), among_junk(b"1", 9_000), tick(amount=3), cancel]
    held = offer(decoder, messages)
    assert (held.held_from, events(held), held.refusals) == (2, [0, 1], [])
    assert "large message" in held.waiting
    may_finish.set()
    rest = wait_until(lambda: (done := offer(decoder, messages[2:])).held_from is None and done)
    assert (events(rest), sources(rest)) == (events(decode(messages[2:])), [0, 1])
    assert rest.refusals == decode(messages[2:]).refusals
