"""Whether an answer is complete, and if not, why."""

from typing import Literal

import msgspec

from tickstats._service.settings import Settings
from tickstats._units import format_duration


class Standing(msgspec.Struct):
    as_of_ms: int
    window_ms: int
    lag_ms: int
    lag_cause: str
    silence_ms: int  # since a tick last counted
    fault: str = ""  # something is missing, whatever the lag
    phase: Literal["waiting", "replaying", "following"] = "following"

    def shortfall(self, settings: Settings, max_lag_ms: int | None = None) -> str | None:
        """Why the answer is incomplete. A request may allow less lag than the service does."""
        if self.fault:
            return self.fault
        if max_lag_ms is None or max_lag_ms > settings.max_lag_ms:
            max_lag_ms = settings.max_lag_ms
        if self.lag_ms > max_lag_ms:
            lag, allowed = format_duration(self.lag_ms), format_duration(max_lag_ms)
            return f"the lag is {lag}, above the {allowed} allowed: {self.lag_cause}"
        if settings.max_silence_ms is not None and self.silence_ms > settings.max_silence_ms:
            allowed = format_duration(settings.max_silence_ms)
            return f"no tick has counted for more than {allowed} (--max-silence)"
        return None


class PartitionReport(msgspec.Struct):
    """How far a partition has been applied."""

    topic: str
    partition: int
    state: Literal["replaying", "live", "lagging", "gap"]
    lag_ms: int
    offset: int | None
    records_behind: int
