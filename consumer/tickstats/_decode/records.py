"""A message that did not come from Kafka, dressed as a record so that decoders can read it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class LooseRecord:
    payload: bytes | None
    record_key: bytes | None = None
    time_ms: int = -1
    record_headers: list[tuple[str, bytes | None]] | None = None

    def topic(self) -> str:
        return ""

    def partition(self) -> int:
        return 0

    def offset(self) -> int:
        return 0

    def key(self) -> bytes | None:
        return self.record_key

    def value(self) -> bytes | None:
        return self.payload

    def headers(self) -> list[tuple[str, bytes | None]] | None:
        return self.record_headers

    def timestamp(self) -> tuple[int, int]:
        return int(self.time_ms >= 0), self.time_ms
