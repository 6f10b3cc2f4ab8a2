"""A recording as a feed of ticks, moved to the present and paced as it was recorded."""

import math
import re
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl
from msgspec.structs import replace

from tickstats._decode.times import NS_PER_MS
from tickstats._files.amendments import split
from tickstats._files.recording import Recording
from tickstats._ticks import Amendment, Ints, Tick
from tickstats._units import format_duration

MAX_TICKS_A_STEP = 5_000
MAX_SLEEP_S = 0.05
# A pause or a step back beyond these looks like a hang or like lost ticks, so it is explained.
LONG_PAUSE_MS = 30_000
LONG_STEP_BACK_MS = 5_000


def replay(
    recording: Recording,
    speed: float,
    sort: bool = False,
    clock: Callable[[], float] = time.time,
    sleep: Callable[[float], None] = time.sleep,
) -> Iterator[Sequence[Tick | Amendment]]:
    """The first row happens now, and every other at its distance from it, divided by `speed`.

    Rows keep their order. One that is older than a row before it follows that row at once.
    A cancel or a correction is moved in time as the trades are, so it still names its own.
    """
    first_ns = start_ms = latest_ms = total_sent = 0
    has_begun = has_stepped_back = False
    first_ids: dict[tuple[str, str | None], str | None] = {}
    for events in recording.batches(sort):
        if events is None:
            yield []
            continue
        times_ns = events["time_ns"].to_numpy()
        if not has_begun:
            has_begun, first_ns = True, int(times_ns[0])
            start_ms = latest_ms = math.floor(clock() * 1_000)
        stamps_ms = start_ms + _distances_ms(times_ns, first_ns, speed)
        due_ms = np.maximum(np.maximum.accumulate(stamps_ms), latest_ms)
        latest_ms = int(due_ms[-1])
        is_late = due_ms - stamps_ms > LONG_STEP_BACK_MS
        if "action" in events:
            is_late &= events["action"].is_null().to_numpy()
        if is_late.any() and not has_stepped_back:
            has_stepped_back, row = True, int(is_late.argmax())
            recording.note(
                f"{recording.place(events['line'][row])} is older than a row before it, so it is"
                f" sent {format_duration(int(due_ms[row] - stamps_ms[row]))} late."
                " --sort replays in order of time"
            )
        sent, announced = 0, -1
        while sent < len(events):
            now_ms = clock() * 1_000
            end = int(np.searchsorted(due_ms, math.floor(now_ms), side="right"))
            if end > sent:
                end = min(end, sent + MAX_TICKS_A_STEP)
                yield _records(events[sent:end], stamps_ms[sent:end], first_ids)
                total_sent, sent = total_sent + end - sent, end
                recording.progress(total_sent)
                continue
            pause_ms = due_ms[sent] - now_ms
            if pause_ms > LONG_PAUSE_MS and announced != sent:
                announced = sent
                place = recording.place(events["line"][sent])
                recording.note(f"waiting {pause_ms / 1_000:,.0f} s for {place}; see --speed")
            sleep(min(pause_ms / 1_000, MAX_SLEEP_S))
            yield []


def _distances_ms(times_ns: Ints, first_ns: int, speed: float) -> Ints:
    """Between whole milliseconds, so that at speed 1 a window's edge falls as it did live."""
    return np.floor((times_ns // 10**6 - first_ns // 10**6) / speed).astype(np.int64)


def _records(
    events: pl.DataFrame, stamps_ms: Ints, first_ids: dict[tuple[str, str | None], str | None]
) -> list[Tick | Amendment]:
    """In our format a corrected trade keeps its id, so `first_ids` leads back from later ones."""
    trades, amendments = split(events.with_columns(time_ns=stamps_ms * NS_PER_MS))
    absent = [None] * len(trades)
    sizes = trades["size"].fill_nan(None) if "size" in trades else absent
    ids = map(_as_sent, trades["trade_id"]) if "trade_id" in trades else absent
    sides = trades.get_column("side", default=absent)
    times_ms = trades["time_ns"] // NS_PER_MS
    records: list[Tick | Amendment] = list(
        map(Tick, trades["instrument"], trades["value"], times_ms, sizes, ids, sides)
    )
    for earlier, (_, before, each) in enumerate(amendments):
        first_id = first_ids.get((each.instrument, each.trade_id), each.trade_id)
        if each.new_trade_id:
            first_ids[each.instrument, each.new_trade_id] = first_id
        records.insert(before + earlier, replace(each, trade_id=first_id, new_trade_id=None))
    return records


def _as_sent(trade_id: str | None) -> int | str | None:
    """A whole number goes as one, as producers send it."""
    return int(trade_id) if trade_id and re.fullmatch("[1-9][0-9]{0,14}", trade_id) else trade_id
