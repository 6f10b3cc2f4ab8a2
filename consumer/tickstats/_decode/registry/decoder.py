"""Decodes framed messages, and holds a partition back at the first whose schema is awaited."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from tickstats._decode.mapped import MappedDecoder
from tickstats._decode.messages import Unreadable, check_size
from tickstats._decode.protocol import Decoded, Reason, Record
from tickstats._decode.registry.catalog import Answer, Awaited, Catalog, Usable
from tickstats._decode.registry.framing import unframe
from tickstats._decode.registry.settings import RegistrySettings

_PLAIN_JSON = Usable(None)  # as on a topic whose producers are moving to the registry one by one


class RegistryDecoder:
    def __init__(self, settings: RegistrySettings, mapped: MappedDecoder) -> None:
        self._catalog = Catalog(settings)
        self._mapped = mapped

    def recoveries(self) -> int:
        return 0

    def decode(self, records: Sequence[Record], values: list[bytes | None]) -> Decoded:
        look_up = cache(self._catalog.look_up)
        # Every record is looked at, so that all the schemas that a run needs are fetched together.
        framed: list[tuple[Answer, bytes | None]] = []
        for record, value in zip(records, values, strict=True):
            name, payload = (None, None) if value is None else unframe(record, value)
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
