"""A file or pipe, gzipped or not, as blocks of whole lines."""

import codecs
import gzip
import io
import json
import os
import stat
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tickstats._errors import TickstatsError
from tickstats._files.background import IDLE_S, read_ahead

BLOCK_BYTES = 1 << 21
MAX_LINE_BYTES = 1 << 24
# How far a block is cut short so as not to end inside a quoted cell.
MAX_LINES_IN_A_CELL = 100

_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_OTHER_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


class Block(NamedTuple):
    first_line: int
    data: bytes  # UTF-8; every line ends in \n


def count_byte(data: bytes, byte: str) -> int:
    """Five times as fast as bytes.count, and lets other threads run."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte)))


class Source:
    def __init__(self, path: str) -> None:
        self.path = path
        self.stem = "stdin" if path == "-" else Path(Path(path).name.removesuffix(".gz")).stem
        self.fraction_read: float | None = None
        try:
            self._file = open(0 if path == "-" else path, "rb", closefd=path != "-")  # noqa: SIM115
        except OSError as error:
            raise TickstatsError(f"cannot be opened: {error.strerror}") from None
        status = os.fstat(self._file.fileno())
        self.is_pipe = not stat.S_ISREG(status.st_mode)
        self._size = status.st_size
        self.is_gzipped = self._file.peek(2).startswith(_GZIP)
        self._stream = gzip.GzipFile(fileobj=self._file) if self.is_gzipped else self._file
        self._head = self._read(len(_PARQUET), wait=True)
        self.is_parquet = self._head == _PARQUET
        if self._head.startswith(_OTHER_ARCHIVES):
            self.close()
            raise TickstatsError("is an archive or a workbook. Unpack it, or save it as CSV")

    def close(self) -> None:
        # Closing a pipe would wait for the thread that is blocked on it.
        if not self.is_pipe:
            self._file.close()

    def read_all(self) -> bytes:
        return b"".join(self._chunks())

    def blocks(self, encoding: str | None) -> Iterator[Block]:
        decoder = codecs.getincrementaldecoder(encoding or json.detect_encoding(self._head))
        # An undecodable byte matters only in a cell that is used, and is reported there.
        text = io.IncrementalNewlineDecoder(decoder("replace"), translate=True)
        line, rest = 1, b""
        for chunk in self._gathered_chunks() if self.is_pipe else self._chunks():
            data = rest + _as_utf_8(text, chunk)
            end = _end_of_last_row(data)
            data, rest = data[:end], data[end:]
            if data:
                yield Block(line, data)
                line += count_byte(data, "\n")
            if len(rest) > MAX_LINE_BYTES:
                raise TickstatsError(f"line {line} is longer than {MAX_LINE_BYTES:,} bytes")
        if rest := rest + _as_utf_8(text, b"", final=True):
            yield Block(line, rest.removesuffix(b"\n") + b"\n")

    def _read(self, size: int, wait: bool) -> bytes:
        try:
            return self._stream.read(size) if wait else self._stream.read1(size)
        except (OSError, EOFError, zlib.error) as error:
            self.close()
            raise TickstatsError(f"cannot be read to its end: {error}") from None

    def _chunks(self) -> Iterator[bytes]:
        chunk = self._head + self._read(BLOCK_BYTES, wait=not self.is_pipe)
        while chunk:
            if not self.is_pipe and self._size:
                self.fraction_read = self._file.tell() / self._size
            yield chunk
            chunk = self._read(BLOCK_BYTES, wait=not self.is_pipe)

    def _gathered_chunks(self) -> Iterator[bytes]:
        """A pipe gives little at a time. Waits for a full block, but only briefly."""
        gathered = bytearray()
        deadline = 0.0
        for chunk in read_ahead(self._chunks(), depth=32):
            if not gathered:
                deadline = time.monotonic() + 4 * IDLE_S
            gathered += chunk or b""
            if len(gathered) >= BLOCK_BYTES or time.monotonic() > deadline:
                yield bytes(gathered)
                gathered.clear()
        yield bytes(gathered)


def _as_utf_8(text: io.IncrementalNewlineDecoder, chunk: bytes, final: bool = False) -> bytes:
    try:
        return text.decode(chunk, final).encode(errors="replace")
    except UnicodeError as error:
        raise TickstatsError(f"does not fit --encoding: {error}") from None


def _end_of_last_row(data: bytes) -> int:
    """Just past the last line end outside quotes, or past the last one if a quote is a stray."""
    end = last_end = data.rfind(b"\n") + 1
    if b'"' not in data:
        return end
    quotes = count_byte(data[:end], '"')
    for _ in range(MAX_LINES_IN_A_CELL):
        if quotes % 2 == 0:
            return end
        start = data.rfind(b"\n", 0, end - 1) + 1
        quotes -= data.count(b'"', start, end)
        end = start
    return last_end
