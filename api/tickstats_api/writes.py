"""The routes that add a tick, and those that forget all."""

import asyncio
import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from tickstats._interface import (
    DECIMAL_TEXT,
    BadField,
    MaybeWrittenError,
    NotAnObject,
    NotWrittenError,
    TooFarAheadError,
    TooOldError,
)
from tickstats._ticks import MAX_MAGNITUDE
from tickstats_api import guards, problems
from tickstats_api.backend import Backend
from tickstats_api.operations import Operation, Reply
from tickstats_api.parameters import NAME_SCHEMA, Query
from tickstats_api.problems import ProblemError

AGE_HEADER = "Tickstats-Age-Ms"

_ANY_WRITE = (
    problems.WRITES_OFF,
    problems.CROSS_ORIGIN,
    problems.NOT_WRITTEN,
    problems.MAY_BE_WRITTEN,
)
_BAD_BODY = (problems.NOT_AN_OBJECT, problems.TOO_SLOW, problems.TOO_LARGE, problems.BAD_FIELD)
_ADDED = {
    201: Reply("Kafka has the tick, and it has been counted"),
    202: Reply("Kafka has the tick, but it has not been counted yet"),
    204: Reply("The tick is too old to count, and was not written", headers=[AGE_HEADER]),
}


def _tick_schema(default_instrument: str | None) -> dict[str, Any]:
    number = {
        "type": ["number", "string", "null"],
        "minimum": -MAX_MAGNITUDE,
        "maximum": MAX_MAGNITUDE,
        "pattern": f"^{DECIMAL_TEXT.pattern}$",
    }
    price = number | {"type": ["number", "string"]}
    priced = {
        "oneOf": [
            {"required": [field], "properties": {field: price, other: {"type": "null"}}}
            for field, other in [("amount", "price"), ("price", "amount")]
        ]
    }
    cancel, trade_id = {"const": "cancel"}, {"type": ["number", "string"], "minLength": 1}
    name = NAME_SCHEMA
    if default_instrument:
        name = name | {"type": ["string", "null"], "default": default_instrument}
    return {
        "type": "object",
        "properties": {
            "instrument": name,
            "amount": {"description": "The price: a number or a decimal string."},
            "price": {"description": "Another name for `amount`; never both."},
            "timestamp": {
                "description": "Epoch milliseconds or RFC 3339. Other units are told by magnitude.",
                "anyOf": [
                    {"type": ["number", "string"], "pattern": number["pattern"]},
                    {"type": "string", "format": "date-time"},
                ],
            },
            "size": {"description": "The traded quantity: a number or a decimal string."},
            "trade_id": {
                "description": "A whole number or text. It names the trade in a cancel, "
                "in a correction and for `--dedupe trade_id`."
            },
            "side": {
                "description": "The aggressor's: `buy` or `sell`. Any other value is ignored.",
                "examples": ["buy", "sell"],
            },
            "action": {
                "description": "`cancel` removes the earlier trade with this `trade_id`, or "
                "without one, with this timestamp and price. `correct` replaces the price and size "
                "of the trade with this `trade_id`. Any other value is ignored.",
                "examples": ["cancel", "correct"],
            },
        },
        "required": ["timestamp"] if default_instrument else ["instrument", "timestamp"],
        # A cancel's size is not read, and neither is its price if it has an id.
        "anyOf": [
            priced | {"properties": {"size": number | {"minimum": 0}}},
            priced | {"required": ["action"], "properties": {"action": cancel}},
            {
                "required": ["action", "trade_id"],
                "properties": {"action": cancel, "trade_id": trade_id},
            },
        ],
        "examples": [{"instrument": "IBM.N", "amount": 12.3, "timestamp": 1478192204000}],
    }


def write_operations(backend: Backend) -> list[Operation]:
    adds = [
        Operation(
            "POST",
            path,
            "Add a tick",
            functools.partial(_add, backend, default_instrument),
            _ADDED,
            problems=(*_BAD_BODY, *_ANY_WRITE),
            body_schema=_tick_schema(default_instrument),
            access="write",
        )
        for path, default_instrument in [
            ("/ticks", None),
            ("/app/tick", None),
            ("/transactions", "transactions"),
        ]
    ]
    resets = [
        Operation(
            "DELETE",
            path,
            "Forget every tick so far",
            functools.partial(_reset, backend),
            {204: Reply("Every earlier tick has stopped counting")},
            problems=_ANY_WRITE,
            access="write",
        )
        for path in ["/ticks", "/transactions"]
    ]
    return adds + resets


async def _add(
    backend: Backend, default_instrument: str | None, request: Request, query: Query
) -> Response:
    _check_permitted(backend, request)
    body = await guards.read_body(request)
    try:
        with _log_failures():
            counted = await backend.service.add(body, default_instrument)
    except NotAnObject as error:
        raise ProblemError(problems.NOT_AN_OBJECT, str(error)) from None
    except (BadField, TooFarAheadError) as error:
        raise ProblemError(problems.BAD_FIELD, str(error)) from None
    except TooOldError as error:
        return Response(status_code=204, headers={AGE_HEADER: str(error.age_ms)})
    return Response(status_code=201 if counted else 202)


async def _reset(backend: Backend, request: Request, query: Query) -> Response:
    _check_permitted(backend, request)
    with _log_failures():
        await backend.service.reset()
    return Response(status_code=204)


def _check_permitted(backend: Backend, request: Request) -> None:
    guards.refuse_other_origins(request)
    if reason := backend.service.why_no_writes:
        raise ProblemError(problems.WRITES_OFF, reason)


@contextlib.contextmanager
def _log_failures() -> Iterator[None]:
    try:
        yield
    except NotWrittenError as error:
        raise ProblemError(problems.NOT_WRITTEN, str(error)) from None
    except MaybeWrittenError as error:
        raise ProblemError(problems.MAY_BE_WRITTEN, str(error)) from None
    except asyncio.CancelledError:
        # Only a shutdown cancels a request, and its sender still needs to know where things stand.
        raise ProblemError(problems.MAY_BE_WRITTEN, "the service is stopping") from None
