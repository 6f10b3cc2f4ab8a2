"""The text of `Tickstats-Offsets`: all that decides an answer, besides the log itself.

    ticks@5d1c09e2:120,98,77/as_of=1700000060000,window=60000,from=1700000000000,to=...

Each topic has a digest of its id, and the next offset of each partition from 0 on. Times are
milliseconds. No character needs quoting in a header or a shell.
"""

import re
import zlib
from typing import NamedTuple

import msgspec

from tickstats._engine.span import BadQueryError, Edges
from tickstats._service.log import Partition
from tickstats._service.settings import Settings

# Many HTTP clients refuse headers of twice this length.
MAX_CHARS = 32_000
_TOPIC = re.compile(r"([A-Za-z0-9._-]{1,249})@([0-9a-f]{8}):([0-9]{1,13}(?:,[0-9]{1,13})*)")
_MAX_MS = 10**15


class Terms(
    msgspec.Struct,
    omit_defaults=True,
    forbid_unknown_fields=True,
    rename=lambda name: name.removesuffix("_ms"),
):
    as_of_ms: int
    window_ms: int
    from_ms: int
    to_ms: int
    previous_ms: int  # how far back `previous` was sought
    closed_ms: int  # Bars that end by then were closed.
    retain_ms: int  # how far back a cancel's trade is sought
    skew_ms: int
    origin_ms: int = 0  # of bars
    format: str = ""  # a digest of how the topics were decoded


class Prefix(NamedTuple):
    """The log as it was at some moment."""

    ends: dict[Partition, int]
    identities: dict[str, str]  # digests, by topic


class Offsets(NamedTuple):
    prefix: Prefix
    terms: Terms

    @staticmethod
    def of_answer(
        prefix: Prefix, settings: Settings, edges: Edges, previous_ms: int, closed_ms: int
    ) -> "Offsets":
        span = settings.span
        terms = Terms(
            *(edges.as_of_ms, edges.window_ms, edges.from_ms, edges.to_ms, previous_ms, closed_ms),
            *(span.retain_ms, span.max_skew_ms, edges.bar_origin_ms),
            format=format_digest(settings),
        )
        return Offsets(prefix, terms)

    @staticmethod
    def parse(text: str) -> "Offsets":
        *topics, pairs = text.strip().split("/")
        found = [match for topic in topics if (match := _TOPIC.fullmatch(topic))]
        refusal = f"{text[:40]!r} is not the whole text of a Tickstats-Offsets header"
        if not found or len(found) < len(topics):
            raise ValueError(refusal)
        try:
            given = dict(pair.partition("=")[::2] for pair in pairs.split(","))
            terms = msgspec.convert(given, Terms, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(f"{refusal}: {error}") from None
        times_ms = msgspec.structs.astuple(terms)[:-1]
        if terms.retain_ms <= 0 or terms.skew_ms < 0 or max(map(abs, times_ms)) > _MAX_MS:
            raise ValueError(f"{refusal}: a time is out of range")
        ends = {
            Partition(topic[1], number): int(offset)
            for topic in found
            for number, offset in enumerate(topic[3].split(","))
        }
        return Offsets(Prefix(ends, {topic[1]: topic[2] for topic in found}), terms)

    def text(self) -> str:
        """Raises BadQueryError."""
        ends, identities = self.prefix
        listed: dict[str, list[str]] = {}
        for partition, offset in sorted(ends.items()):
            listed.setdefault(partition.topic, []).append(str(offset))
        topics = [f"{name}@{identities[name]}:{','.join(listed[name])}" for name in listed]
        pairs = (f"{name}={value}" for name, value in msgspec.to_builtins(self.terms).items())
        if len(text := "/".join([*topics, ",".join(pairs)])) > MAX_CHARS:
            cause = f"those of {len(ends):,} partitions take over {MAX_CHARS:,} characters"
            raise BadQueryError("offsets", cause)
        return text


def digest(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def format_digest(settings: Settings) -> str:
    return digest("".join(settings.format_of(topic).fingerprint() for topic in settings.topics))
