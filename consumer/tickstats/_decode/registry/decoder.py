"""Decodes framed messages, and holds a partition back at the first whose schema is awaited."""

import math
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cache
from heapq import nsmallest
from typing import Any
from uuid import UUID

from tickstats._decode.mapped import MappedDecoder
from tickstats._decode.messages import Unreadable, check_size
from tickstats._decode.protocol import Decoded, Reason, Record
from tickstats._decode.registry.client import (
    Answer,
    Awaited,
    Loader,
    RegistrySettings,
    SchemaName,
    Unusable,
    Usable,
)

MAX_SCHEMAS = 4_096
MAX_WANTED = 256
RETRY_OUTAGE_S = 0.5
RETRY_MISSING_S = 1
RETRY_UNUSABLE_S = 30
MAX_RETRIES_A_SECOND = 10
# A replica of the registry may not know a new schema yet, so "not found" is lag at first. That is
# granted only now and then, or messages with ever new, made-up ids would stall a partition.
DOUBT_S = 3
DOUBT_EVERY_S = 30

_HEADER = "__value_schema_id"
_ID_BYTES = 5  # 0, then a positive 32-bit id
_GUID_BYTES = 17  # 1, then a UUID
_PLAIN_JSON = Usable(None)  # as on a topic whose producers are moving to the registry one by one


class Catalog:
    """The schemas seen so far. Asking never blocks: a thread fetches what is missing."""

    def __init__(
        self, settings: RegistrySettings, clock_s: Callable[[], float] = time.monotonic
    ) -> None:
        self._urls = settings.urls
        self._loader = Loader(settings)
        weakref.finalize(self, self._loader.close)
        self._clock_s = clock_s
        self._lock = threading.Lock()
        # With the time at which to ask again, least recently used first.
        self._answers: OrderedDict[SchemaName, tuple[Answer, float]] = OrderedDict()
        # In order of asking. The fetching thread lives exactly as long as this is not empty.
        self._wanted: dict[SchemaName, None] = {}
        self._recoveries = 0
        self._retried_s = self._doubted_s = -math.inf

    def look_up(self, name: SchemaName) -> Answer:
        with self._lock:
            if name not in self._answers:
                self._want(name)
                return Awaited(f"waiting for schema {name.key} from {self._urls}")
            self._answers.move_to_end(name)
            answer, ask_again_s = self._answers[name]
            if not isinstance(answer, Unusable) and self._clock_s() >= ask_again_s:
                self._want(name)
            self._retry_refused()
            return answer

    def recoveries(self) -> int:
        """Asking is also what keeps the registry being asked, when no more such messages come."""
        with self._lock:
            self._retry_refused()
            return self._recoveries

    def _retry_refused(self) -> None:
        now_s = self._clock_s()
        if now_s < self._retried_s + RETRY_MISSING_S or self._wanted:
            return
        self._retried_s = now_s
        due = {
            name: ask_again_s
            for name, (answer, ask_again_s) in self._answers.items()
            if isinstance(answer, Unusable) and ask_again_s <= now_s
        }
        for name in nsmallest(MAX_RETRIES_A_SECOND, due, key=due.__getitem__):
            self._want(name)

    def _want(self, name: SchemaName) -> None:
        if not self._wanted:
            threading.Thread(target=self._fetch_wanted, name="schemas", daemon=True).start()
        if len(self._wanted) < MAX_WANTED:
            self._wanted[name] = None

    def _fetch_wanted(self) -> None:
        with self._lock:
            name: SchemaName | None = next(iter(self._wanted))
        while name is not None:
            answer = self._loader.load(name)
            with self._lock:
                self._record(name, answer)
                del self._wanted[name]
                name = next(iter(self._wanted), None)

    def _record(self, name: SchemaName, answer: Answer) -> None:
        now_s = self._clock_s()
        before, _ = self._answers.get(name, (None, 0))
        if isinstance(before, Unusable):
            self._recoveries += isinstance(answer, Usable)
            # An outage is no news about a schema, and no reason to start waiting for it.
            answer = before if isinstance(answer, Awaited) else answer
        elif isinstance(answer, Unusable) and answer.is_missing:
            if now_s >= self._doubted_s + DOUBT_EVERY_S:
                self._doubted_s = now_s
            if now_s < self._doubted_s + DOUBT_S:
                answer = Awaited(answer.detail)
        self._answers[name] = (answer, now_s + _kept_for_s(answer))
        if len(self._answers) > MAX_SCHEMAS:
            self._answers.popitem(last=False)


def _kept_for_s(answer: Answer) -> float:
    if isinstance(answer, Unusable):
        return 0 if answer.is_missing else RETRY_UNUSABLE_S
    return math.inf if isinstance(answer, Usable) else RETRY_OUTAGE_S


class RegistryDecoder:
    def __init__(self, catalog: Catalog, mapped: MappedDecoder) -> None:
        self._catalog = catalog
        self._mapped = mapped

    def recoveries(self) -> int:
        return self._catalog.recoveries()

    def decode(self, records: Sequence[Record], values: list[bytes | None]) -> Decoded:
        @cache
        def look_up(key: int | UUID) -> Answer:
            topic = isinstance(key, int) and records[0].topic()
            return self._catalog.look_up(SchemaName(key, f"{topic}-value" if topic else None))

        # Every record is looked at, so that all the schemas that a run needs are fetched together.
        framed: list[tuple[Answer, bytes | None]] = []
        for record, value in zip(records, values, strict=True):
            name, payload = (None, None) if value is None else _unframe(record, value)
            framed.append((_PLAIN_JSON if name is None else look_up(name), payload))
        for place, (schema, _) in enumerate(framed):
            if isinstance(schema, Awaited):
                decoded = self._decode_known(records[:place], framed)
                decoded.held_from, decoded.waiting = place, schema.detail
                return decoded
        return self._decode_known(records, framed)

    def _decode_known(
        self, records: Sequence[Record], framed: list[tuple[Answer, bytes | None]]
    ) -> Decoded:
        return self._mapped.decode_read(
            records, [self._read(*one) for one in framed[: len(records)]]
        )

    def _read(self, schema: Answer, payload: bytes | None) -> Any:
        if not isinstance(schema, Usable):
            return Unreadable(Reason.REGISTRY_FRAMING, schema.detail)
        if schema.deserialize is None:
            return self._mapped.messages.read(payload)
        if isinstance(checked := check_size(payload), Unreadable):
            return checked
        try:
            message = schema.deserialize(checked)
        except Exception as error:  # on corrupt bytes, Avro's reader raises nearly anything
            cause = f"{type(error).__name__} {str(error)[:80]!r}"
            return Unreadable(Reason.MALFORMED, f"does not fit its schema: {cause}")
        return self._mapped.messages.adopt(message)


def _unframe(record: Record, value: bytes) -> tuple[int | UUID | None, bytes]:
    """The schema's id, from the first bytes or a header, and the bytes that follow it."""
    framed = value
    for key, header in record.headers() or ():
        if key == _HEADER and header:
            framed = header + value
    if len(framed) >= _ID_BYTES and framed[0] == 0 and framed[1] < 0x80:
        return int.from_bytes(framed[1:_ID_BYTES]), framed[_ID_BYTES:]
    if len(framed) >= _GUID_BYTES and framed[0] == 1:
        return UUID(bytes=framed[1:_GUID_BYTES]), framed[_GUID_BYTES:]
    return None, value
