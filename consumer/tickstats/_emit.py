"""Writes a service's bars or figures to a topic. It knows the service only by its public API.

A bar's records are all acknowledged before the next bar's are sent. So every bar before the newest
in the topic is whole there, and a restart begins with that one.
"""

import logging
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

import httpx
import msgspec

from tickstats._client import Client, Parameters, ServiceError
from tickstats._clock import Clock
from tickstats._engine.figures import BAR_FIGURES, FIGURES, InstrumentStatistics, Snapshot
from tickstats._engine.span import MINUTE_MS
from tickstats._errors import TickstatsError
from tickstats._kafka.log import KafkaLog
from tickstats._kafka.producer import KeyedWriter, NotDeliveredError
from tickstats._kafka.settings import NOT_ANSWERING, KafkaSettings
from tickstats._service.log import LogError
from tickstats._units import format_duration, format_instant

T = TypeVar("T")

_PAGE_ROWS = 1_000
# Pages overlap, since an instrument that leaves the list moves the later ones forward.
_OVERLAP_ROWS = 20
_REQUEST_TIMEOUT_S = 15.0
_POLL_S, _RETRY_S, _REPEAT_WARNING_S = 0.1, 1.0, 30.0
_TAIL_RECORDS = 200
_STALE = {"allow_stale": True}
_LONGEST_HISTORY_MS = 8 * 86_400_000
# A bar must stay within the service's reach for this long after its end, to be seen closed.
_CLOSING_MS = 5_000
_BAR_FIELDS = {
    name: next(field for field in FIGURES if FIGURES[field] is figure)
    for name, figure in BAR_FIGURES.items()
}

logger = logging.getLogger("tickstats")


class _StoppedError(Exception):
    pass


class _NotClosedError(Exception):
    pass


class _Written(msgspec.Struct):
    timestamp: int
    interval_ms: int


class Emitter:
    def __init__(
        self, client: Client, kafka: KafkaSettings, topic: str, stop: threading.Event
    ) -> None:
        self._client, self._kafka, self._topic, self._stop = client, kafka, topic, stop
        self._writer = KeyedWriter(kafka, topic, stop)
        self._warned_s = -_REPEAT_WARNING_S
        self._now_ms = 0  # on the service's clock, when it last said

    def emit_figures(self, every_ms: int, window: str | None) -> None:
        """Until it is stopped. A step at which the answer would be incomplete is left out."""
        asked = {} if window is None else {"window": window}
        with suppress(_StoppedError):
            self._persist(lambda: self._newest_written_ms(0))  # Finds out a wrong topic at once.
            logger.info("Writing the figures every %s", format_duration(every_ms))
            while not self._stop.wait(-Clock().wall_ms() % every_ms / 1_000):
                try:
                    self._persist(lambda: self._write_figures(asked))
                except ValueError as error:
                    raise TickstatsError(str(error)) from None

    def emit_bars(self, interval_ms: int) -> None:
        """Until it is stopped."""
        with suppress(_StoppedError):
            self._persist(lambda: self._check_reach(interval_ms))
            written_ms = self._persist(lambda: self._newest_written_ms(interval_ms))
            start_ms = written_ms or self._persist(lambda: self._oldest_bar_ms(0, interval_ms))
            logger.info("Writing the bars from %s on", format_instant(start_ms))
            while not self._stop.is_set():
                start_ms = self._persist(partial(self._write_bar, start_ms, interval_ms))

    def _write_figures(self, asked: Parameters) -> None:
        self._write(
            [
                row.to_dict() | {"as_of": page.as_of, "window_ms": page.window_ms}
                for page, row in self._market(asked)
            ]
        )

    def _write_bar(self, start_ms: int, interval_ms: int) -> int:
        """Returns the start of the bar to write next, which may be the same."""
        end_ms = start_ms + interval_ms
        if end_ms > self._now_ms and end_ms > self._read_clock():
            self._stop.wait(min((end_ms - self._now_ms) / 1_000, _RETRY_S))
            return start_ms
        asked = _bar(start_ms, interval_ms)
        try:
            self._get("/statistics", asked)  # A cheap way to wait until it is closed.
            rows = [row for _, row in self._market(asked)]
        except _NotClosedError:
            self._stop.wait(_POLL_S)
            return start_ms
        except ValueError:
            next_ms = self._oldest_bar_ms(start_ms, interval_ms)
            cause = "they are older than the service's history"
        except ServiceError as error:
            if not error.is_lost:
                raise
            next_ms, cause = end_ms, str(error)
        else:
            rest = {"closed": True, "interval_ms": interval_ms}
            self._write([_bar_record(row, start_ms) | rest for row in rows])
            return end_ms
        if next_ms > start_ms:
            times = format_instant(start_ms), format_instant(next_ms)
            logger.warning("No bars are written from %s until %s: %s", *times, cause)
        else:  # The clock that was asked is behind the one that we read.
            self._stop.wait(_POLL_S)
        return next_ms

    def _market(self, asked: Parameters) -> Iterator[tuple[Snapshot, InstrumentStatistics]]:
        """Every instrument once, by name."""
        offset, last = 0, ""
        while True:
            answer = self._get("/instruments", asked | {"limit": _PAGE_ROWS, "offset": offset})
            page = msgspec.json.decode(answer.content, type=Snapshot)
            rows = page.instruments
            if offset and not (rows and rows[0].instrument <= last):
                offset = max(0, offset - _PAGE_ROWS // 2)
                continue
            yield from ((page, row) for row in rows if row.instrument > last)
            if offset + len(rows) >= page.total:
                return
            offset, last = offset + len(rows) - _OVERLAP_ROWS, max(last, rows[-1].instrument)

    def _check_reach(self, interval_ms: int) -> None:
        needed_ms = interval_ms + _CLOSING_MS
        resolution = "1m" if needed_ms >= MINUTE_MS else "1s"
        try:
            self._get(
                "/statistics", {"window": f"{needed_ms}ms", "resolution": resolution} | _STALE
            )
        except ValueError as error:
            raise TickstatsError(
                f"the service forgets a bar of {format_duration(interval_ms)} before it is closed:"
                f" start it with a longer --history, such as 24h ({error})"
            ) from None

    def _oldest_bar_ms(self, from_ms: int, interval_ms: int) -> int:
        """The first from then on that the service reaches, whether or not it has read it yet."""

        def is_reached(start_ms: int) -> bool:
            try:
                self._get("/statistics", _bar(start_ms, interval_ms) | _STALE)
            except ValueError:
                return False
            except _NotClosedError:
                pass
            return True

        now_ms = self._read_clock()
        from_ms = max(from_ms, (now_ms - _LONGEST_HISTORY_MS) // interval_ms * interval_ms)
        ended = range(from_ms, now_ms - interval_ms, interval_ms)
        return from_ms + interval_ms * bisect_left(ended, True, key=is_reached)

    def _newest_written_ms(self, interval_ms: int) -> int | None:
        with closing(KafkaLog(self._kafka, [self._topic], Clock())) as log:
            records = log.latest_records(_REQUEST_TIMEOUT_S / 3, each=_TAIL_RECORDS)
        starts_ms = []
        for record in records:
            with suppress(msgspec.DecodeError):
                bar = msgspec.json.decode(record.value() or b"", type=_Written)
                if bar.interval_ms == interval_ms:
                    starts_ms.append(bar.timestamp)
        return max(starts_ms, default=None)

    def _read_clock(self) -> int:
        # Of a name that costs nothing to look up.
        answer = self._get("/statistics/-", _STALE)
        self._now_ms = int(answer.headers["Tickstats-As-Of"])
        return self._now_ms

    def _get(self, path: str, asked: Parameters) -> httpx.Response:
        answer = self._client._get_once(path, asked, _REQUEST_TIMEOUT_S)
        if "as_of" in asked and answer.headers.get("Tickstats-Closed") != "true":
            raise _NotClosedError
        return answer

    def _write(self, records: list[dict[str, Any]]) -> None:
        self._writer.write((one["instrument"], msgspec.json.encode(one)) for one in records)

    def _persist(self, attempt: Callable[[], T]) -> T:
        """Through any outage. What no waiting mends, such as a wrong token, ends the command."""
        while not self._stop.is_set():
            try:
                return attempt()
            except (ServiceError, LogError, NotDeliveredError) as error:
                if isinstance(error, ServiceError) and not error.may_pass:
                    raise TickstatsError(f"the service refused: {error}") from None
                if isinstance(error, LogError) and _is_for_good(str(error)):
                    raise TickstatsError(str(error)) from None
                if time.monotonic() - self._warned_s >= _REPEAT_WARNING_S:
                    self._warned_s = time.monotonic()
                    logger.warning("Waiting: %s", error)
                self._stop.wait(_RETRY_S)
        raise _StoppedError


def _is_for_good(problem: str) -> bool:
    causes = ("does not exist", "has no rights", "refused the")
    return not problem.startswith(NOT_ANSWERING) and any(cause in problem for cause in causes)


def _bar(start_ms: int, interval_ms: int) -> Parameters:
    # Both edges count, so the resolution takes the old one forward by that millisecond.
    return {"as_of": start_ms + interval_ms - 1, "window": f"{interval_ms}ms", "resolution": "1s"}


def _bar_record(row: InstrumentStatistics, start_ms: int) -> dict[str, Any]:
    figures = {name: getattr(row, field) for name, field in _BAR_FIELDS.items()}
    return {"instrument": row.instrument, "timestamp": start_ms} | figures
