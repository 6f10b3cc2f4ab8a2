"""The schemas seen so far. Asking never blocks: a thread fetches what is missing."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from tickstats._decode.registry.framing import SchemaName
from tickstats._decode.registry.settings import RegistrySettings

MAX_SCHEMAS = 4_096
MAX_WANTED = 256
RETRY_OUTAGE_S = 0.5
RETRY_UNUSABLE_S = 30


@dataclass(frozen=True, slots=True)
class Usable:
    deserialize: Callable[[bytes], object] | None  # None: the payload is JSON text


@dataclass(frozen=True, slots=True)
class Unusable:
    """The registry has answered, and messages that name this schema cannot be read."""

    detail: str


@dataclass(frozen=True, slots=True)
class Awaited:
    """The registry has not answered, so nothing is known about such messages yet."""

    detail: str


Answer = Usable | Unusable | Awaited
_KEPT_FOR_S = {Usable: math.inf, Unusable: RETRY_UNUSABLE_S, Awaited: RETRY_OUTAGE_S}


class Catalog:
    def __init__(
        self, settings: RegistrySettings, clock_s: Callable[[], float] = time.monotonic
    ) -> None:
        self._settings = settings
        self._clock_s = clock_s
        self._lock = threading.Lock()
        # With the time at which to ask again, least recently used first.
        self._answers: OrderedDict[SchemaName, tuple[Answer, float]] = OrderedDict()
        # In order of asking. The fetching thread lives exactly as long as this is not empty.
        self._wanted: dict[SchemaName, None] = {}

    def look_up(self, name: SchemaName) -> Answer:
        with self._lock:
            if name not in self._answers:
                self._want(name)
                return Awaited(f"waiting for schema {name} from {self._settings.urls}")
            self._answers.move_to_end(name)
            answer, ask_again_s = self._answers[name]
            if self._clock_s() >= ask_again_s:
                self._want(name)
            return answer

    def _want(self, name: SchemaName) -> None:
        if not self._wanted:
            threading.Thread(target=self._fetch_wanted, name="schemas", daemon=True).start()
        if len(self._wanted) < MAX_WANTED:
            self._wanted[name] = None

    def _fetch_wanted(self) -> None:
        from tickstats._decode.registry.loading import Loader

        with self._lock:
            name: SchemaName | None = next(iter(self._wanted))
        with closing(Loader(self._settings)) as loader:
            while name is not None:
                name = self._record(name, loader.load(name))

    def _record(self, name: SchemaName, answer: Answer) -> SchemaName | None:
        """Returns the next schema to fetch."""
        with self._lock:
            self._answers[name] = (answer, self._clock_s() + _KEPT_FOR_S[type(answer)])
            if len(self._answers) > MAX_SCHEMAS:
                self._answers.popitem(last=False)
            del self._wanted[name]
            return next(iter(self._wanted), None)
