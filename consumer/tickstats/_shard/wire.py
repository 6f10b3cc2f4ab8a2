"""What members ask one another, and what they reply."""

from typing import Any

import msgspec
import numpy as np

from tickstats._service.log import Partition
from tickstats._service.market import Status
from tickstats._service.outcomes import LatestRejects
from tickstats._service.standing import Standing
from tickstats._window.partial import Partial


class Ask(msgspec.Struct, tag=True):
    pass


class AskStatus(Ask):
    pass


class AskRejects(Ask):
    pass


class AskMarket(Ask):
    pass


class AskInstruments(Ask):
    instruments: list[str]


class AskPrefix(Ask):
    prefix: str


class AskSeconds(Ask):
    instrument: str


class AskApplied(Ask):
    offsets: list[tuple[Partition, int]]
    timestamp_ms: int | None
    wait_s: float


AnyAsk = AskStatus | AskRejects | AskMarket | AskInstruments | AskPrefix | AskSeconds | AskApplied


class Question(msgspec.Struct):
    ask: AnyAsk
    as_of_ms: int  # one instant for all members
    window_ms: int
    terms: str
    nonce: bytes  # makes each question's signature new, and so each reply's


class Summaries(msgspec.Struct):
    labels: list[Any]
    sources: bytes
    values: bytes
    height: int

    @staticmethod
    def pack(partial: Partial[Any]) -> "Summaries":
        sources = partial.sources.astype("<i8", copy=False).tobytes()
        values = partial.values.astype("<f8", copy=False).tobytes()
        return Summaries(partial.labels, sources, values, len(partial.values))

    def unpack(self) -> Partial[Any]:
        values = np.frombuffer(self.values, "<f8").reshape(self.height, len(self.labels))
        return Partial(self.labels, np.frombuffer(self.sources, "<i8"), values)


class Claim(msgspec.Struct):
    """What a member's summaries cover."""

    standing: Standing
    served: list[int]  # the sources that it has replayed
    replaying: list[int]
    topics: dict[str, tuple[str, int]]  # each topic's id and partition count, as it sees them


class Reply(msgspec.Struct):
    refusal: str = ""  # why the rest is empty
    claim: Claim | None = None
    summaries: Summaries | None = None
    status: Status | None = None
    rejects: LatestRejects | None = None
    applied: list[Partition] = []


encode = msgspec.msgpack.Encoder().encode
decode_question = msgspec.msgpack.Decoder(Question).decode
decode_reply = msgspec.msgpack.Decoder(Reply).decode
