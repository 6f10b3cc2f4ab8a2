from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum
from typing import Any

from tickstats._ticks import Floats, Ints, Mask, Sides

SOURCE_DIGEST: str

class Kind(IntEnum):
    NOTHING = 0
    FALSE = 1
    TRUE = 2
    INTEGER = 3
    STRING = 4

class Texts(Sequence[Any]):
    def __len__(self) -> int: ...
    def __getitem__(self, row: Any) -> Any: ...

class Run(Sequence[Any]):
    scanned: Any
    def __len__(self) -> int: ...
    def __getitem__(self, where: Any) -> Any: ...
    def without_value(self) -> list[int]: ...
    @staticmethod
    def of(records: Sequence[Any]) -> Run: ...

class Drain:
    def __init__(self, address_of: Callable[[str], int | None]) -> None: ...
    def take(
        self, queue: int, limit: int, timeout_ms: int, max_run_bytes: int
    ) -> list[tuple[str | None, int, Any, Any]]: ...

class Scanner:
    def __init__(self, plan: Any) -> None: ...
    def scan(
        self, run: Run
    ) -> tuple[Texts, Floats, Ints, Floats, Sides, Ints, Texts, Texts, int, Ints]: ...

class NameCache:
    capacity: int
    nbytes: int
    def __init__(self, capacity: int) -> None: ...
    def number(self, source: int, names: Any, look_up: Callable[[list[str]], Ints]) -> Ints: ...
    def forget(self, series: int) -> None: ...

class Keys:
    nbytes: int
    def add(
        self, identities: Sequence[Hashable | None], seconds: Ints
    ) -> tuple[Mask, list[int]]: ...
    def expire(self, before: int, budget: int) -> int: ...

def merge_ticks(into: Floats, places: Ints, ticks: Any) -> None: ...
