"""Batches that wait in a temporary file, so that their number costs no memory."""

import pickle
from collections.abc import Iterator
from contextlib import suppress
from tempfile import TemporaryFile, gettempdir
from typing import Generic, TypeVar

from tickstats._errors import TickstatsError

Item = TypeVar("Item")


class Spool(Generic[Item]):
    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        self._count = 0

    def close(self) -> None:
        with suppress(OSError):  # It would try a failed write again.
            self._file.close()

    def clear(self) -> None:
        self._file.seek(0)
        self._count = 0

    def add(self, batch: Item) -> None:
        try:
            pickle.dump(batch, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            raise TickstatsError(
                f"cannot keep the ticks in {gettempdir()}: {error.strerror}."
                " Set TMPDIR to another folder"
            ) from None
        self._count += 1

    def __iter__(self) -> Iterator[Item]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))
