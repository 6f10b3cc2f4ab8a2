"""What the routes work with."""

from dataclasses import dataclass

from tickstats._interface import Service


@dataclass(frozen=True, slots=True)
class Backend:
    service: Service
    token: str | None = None
    read_token: str | None = None
    decimals: int | None = None
