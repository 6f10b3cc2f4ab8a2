"""What the routes work with."""

from dataclasses import dataclass
from typing import Literal

from tickstats._interface import Service

Lane = Literal["compiled", "python"]


@dataclass(frozen=True, slots=True)
class Backend:
    service: Service
    token: str | None = None
    read_token: str | None = None
    decimals: int | None = None
    why_python_lane: str = ""  # empty on the compiled lane
    embedded_broker: str | None = None  # its address

    @property
    def lane(self) -> Lane:
        return "python" if self.why_python_lane else "compiled"
