"""The JSON that the routes answer with. The OpenAPI schemas are made from these types."""

from collections.abc import Mapping
from typing import Literal

import msgspec
from starlette.responses import Response

from tickstats._service.standing import PartitionReport
from tickstats._window.figures import Bar, InstrumentStatistics

encode = msgspec.json.Encoder().encode


class Instrument(InstrumentStatistics, frozen=True):
    """One instrument's ticks in the window that ends at `as_of`. What is undefined is null."""

    as_of: int
    window_ms: int
    lag_ms: int
    complete: bool


class Instruments(msgspec.Struct):
    """A page of instruments from one snapshot. `total` counts those on all pages."""

    as_of: int
    window_ms: int
    lag_ms: int
    complete: bool
    total: int
    instruments: list[InstrumentStatistics]


class Bars(msgspec.Struct):
    """One bar for each second that has ticks, oldest first."""

    bars: list[Bar]


class Health(msgspec.Struct):
    """The consumer loop is turning."""

    status: Literal["ok"]


class Readiness(msgspec.Struct):
    """Whether answers are complete, and if not, why."""

    ready: bool
    state: Literal["live", "replaying", "stale"]
    reason: str | None
    warnings: list[str]
    lag_ms: int
    window_ms: int
    retain_ms: int
    topics: list[str]
    writes: Literal["open", "token", "off"]
    partitions: list[PartitionReport]


class Problem(msgspec.Struct):
    """An error, after RFC 9457."""

    type: str
    title: str
    status: int
    detail: str


def json_response(
    document: msgspec.Struct, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(encode(document), status, headers, "application/json")
