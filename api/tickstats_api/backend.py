"""What the routes work with."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tickstats._service.ingest import Ingest
from tickstats._service.market import Market
from tickstats._service.settings import Settings
from tickstats._service.watch import Watch
from tickstats._service.writes import Writes


@dataclass(frozen=True, slots=True)
class Backend:
    settings: Settings
    ingest: Ingest
    market: Market
    watch: Watch
    writes: Writes | str  # or why there are none
    token: str | None = None
    decimals: int | None = None
    # In a group: takes a peer's request and its signature, and gives the reply and its signature.
    answer_peer: Callable[[bytes, str], Awaitable[tuple[bytes, str]]] | None = None
    read_token: str | None = None
