"""Hands freed memory back to the system after a burst. glibc would keep most of it."""

import ctypes
import sys
import threading

_WORTH_RETURNING_BYTES = 2_000_000


class MemoryReturner:
    def __init__(self) -> None:
        libc = ctypes.CDLL(None) if sys.platform == "linux" else None
        self._trim = getattr(libc, "malloc_trim", None)
        self._peak_bytes = 0

    def follow(self, held_bytes: int) -> None:
        self._peak_bytes = max(self._peak_bytes, held_bytes)
        freed_bytes = self._peak_bytes - held_bytes
        if self._trim and freed_bytes > max(_WORTH_RETURNING_BYTES, self._peak_bytes // 4):
            self._peak_bytes = held_bytes
            threading.Thread(target=self._trim, args=(0,), name="trim", daemon=True).start()
