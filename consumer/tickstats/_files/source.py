"""A file or pipe, compressed or not, as blocks of whole lines or as JSON messages."""

import codecs
import io
import json
import os
import queue
import re
import shutil
import stat
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from importlib import import_module
from itertools import accumulate, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from tickstats._decode.messages import DECODE_ERRORS, MAX_MESSAGE_BYTES
from tickstats._errors import TickstatsError

Item = TypeVar("Item")

IDLE_S = 0.05
BLOCK_BYTES = 1 << 21
MAX_LINE_BYTES = 1 << 24
MAX_JSON_BYTES = 1 << 28  # a whole file may be one array on one line
# How far a block is cut short so as not to end inside a quoted cell.
MAX_LINES_IN_A_CELL = 100
# Parquet and Feather are unpacked to disk: this much, or so many times the file if that is more.
MAX_UNPACKED_BYTES = 1 << 28
MAX_UNPACKED_RATIO = 20

# The module that opens each kind of compressed file, by the file's first bytes.
_DECOMPRESSORS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
    b"\xfd7zXZ": "lzma",
    **{b"BZh%d1AY" % level: "bz2" for level in range(1, 10)},
}
_ZIP, _OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_COLUMNAR = {b"PAR1": "Parquet", b"ARROW1": "Feather"}
# A line that only opens a value, or that opens one and is followed by an indented line.
_INDENTED = re.compile(rb"^[ \t]*(\[?[\[{]|\[[\[{].*[\]}],)[ \t]*\n|^[\[{].*[\[{,]\n[ \t]", re.M)
# Inside a value, a comma would come between.
_BETWEEN_VALUES = re.compile(rb"[\]}][ \t]*\n\s*(?=[\[{])")
_WORKBOOK_ADVICE = "Unpack it, or if it is a workbook save it as CSV"


class Block(NamedTuple):
    first_line: int
    data: bytes  # UTF-8; every line ends in \n


def count_byte(data: bytes, byte: str) -> int:
    """Five times as fast as bytes.count, and lets other threads run."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte)))


def looks_like_json(opening: bytes) -> bool:
    lines = opening[:10_000].lstrip().split(b"\n")[:3]
    return any(re.match(rb'\s*("?\{\s*(\\?"|$)|\[\s*([-\d"{\[\]]|$))', line) for line in lines)


class Messages(NamedTuple):
    lines: Sequence[int]  # where each begins
    texts: list[bytes]


def split_messages(blocks: Iterator[Block], whole_array_bytes: int = 0) -> Iterator[Messages]:
    """JSON with a message on each line, or else indented.

    A list of objects or of lists that is indented or huge becomes a one-item array for each item,
    which paths read just as they do the whole. One of at most `whole_array_bytes` stays whole.
    """
    rest, line, is_indented = bytearray(), 1, None
    for block in blocks:
        if is_indented is None and block.data.strip():
            is_indented = bool(_INDENTED.search(block.data[:10_000]))
            line = block.first_line
        if not is_indented:
            texts = block.data.split(b"\n")[:-1]
            messages = Messages(range(block.first_line, block.first_line + len(texts)), texts)
            is_small = max(map(len, texts)) <= MAX_MESSAGE_BYTES
            yield messages if is_small else _by_item(messages, MAX_MESSAGE_BYTES)
            continue
        searched = max(0, len(rest) - 100)
        rest += block.data
        ends = [found.end() for found in _BETWEEN_VALUES.finditer(rest, searched)]
        texts = [bytes(rest[start:end]) for start, end in pairwise([0, *ends])]
        *lines, line = accumulate((text.count(b"\n") for text in texts), initial=line)
        del rest[: sum(map(len, texts))]
        if len(rest) > MAX_JSON_BYTES:
            raise TickstatsError(f"the JSON at line {line} is over {MAX_JSON_BYTES:,} bytes")
        yield _by_item(Messages(lines, texts), whole_array_bytes)
    if rest:
        yield _by_item(Messages([line], [bytes(rest)]), whole_array_bytes)


def _by_item(messages: Messages, whole_array_bytes: int) -> Messages:
    lines, texts = [], []
    for line, text in zip(*messages, strict=True):
        items = [text]
        if len(text) > whole_array_bytes and re.match(rb"\s*\[\s*[\[{]", text):
            with suppress(*DECODE_ERRORS):
                items = list(map(bytes, msgspec.json.decode(text, type=list[msgspec.Raw])))
        start = end = 0
        for item in items:
            found = text.index(item, end)
            line += text.count(b"\n", start, found)
            start, end = found, found + len(item)
            lines.append(line)
            texts.append(text if item is text else b"[%b]" % item)
    return Messages(lines, texts)


class Source:
    """The content decides what a file is, and not its name."""

    def __init__(self, path: str) -> None:
        self.path = path
        name = re.sub(r"\.(gz|zst|xz|bz2|zip)$", "", Path(path).name)
        self.stem = "stdin" if path == "-" else Path(name).stem
        self.fraction_read: float | None = None
        try:
            self._file = open(0 if path == "-" else path, "rb", closefd=path != "-")  # noqa: SIM115
        except OSError as error:
            raise TickstatsError(f"cannot be opened: {error.strerror}") from None
        status = os.fstat(self._file.fileno())
        self.is_pipe = not stat.S_ISREG(status.st_mode)
        self._size = status.st_size
        self._held = ExitStack()
        # Closing a pipe would wait for the thread that is blocked on it.
        if not self.is_pipe:
            self._held.push(self._file)
        try:
            self._stream: Any = self._unpacked()
            self._head = self._read(4, wait=True)  # no more, as a pipe's first row may be short
            self._head += self._read(2 * (self._head == b"ARRO"), wait=True)
        except TickstatsError:
            self.close()
            raise
        self.columnar = _COLUMNAR.get(self._head)

    def close(self) -> None:
        self._held.close()

    def opening(self, size: int) -> bytes:
        return self._head + self._read(size - len(self._head), wait=True)

    def may_hold(self, text: bytes, encoding: str | None) -> bool:
        """Looks through a file, which is far quicker than parsing it. A pipe may hold anything."""
        if self.is_pipe or self.path == "-":
            return True
        with closing(Source(self.path)) as again, suppress(TickstatsError):
            return any(text in block.data for block in again.blocks(encoding))
        return False  # damage is reported once the rows before it have been read

    def as_plain_file(self) -> str:
        """A path to the unpacked content, for the formats whose index is at their end."""
        is_packed = self._stream is not self._file
        if not (is_packed or self.is_pipe or self.path == "-"):
            return self.path
        limit = max(MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO * self._size)
        copy = self._temporary_file()
        for chunk in self._chunks():
            copy.write(chunk)
            if is_packed and copy.tell() > limit:
                raise TickstatsError(f"unpacks to more than {limit:,} bytes. Unpack it first")
        copy.flush()
        return copy.name

    def blocks(self, encoding: str | None) -> Iterator[Block]:
        decoder = codecs.getincrementaldecoder(encoding or json.detect_encoding(self._head))
        # An undecodable byte matters only in a cell that is used, and is reported there.
        text = io.IncrementalNewlineDecoder(decoder("replace"), translate=True)
        line, rest, is_json = 1, bytearray(), False
        for chunk in self._gathered_chunks() if self.is_pipe else self._chunks():
            # A last line without an end stays in its block, so that a small file is one sample.
            is_last = not self.is_pipe and len(chunk) < BLOCK_BYTES
            rest += (chunk := _as_utf_8(text, chunk))
            is_json = is_json or (line == 1 and looks_like_json(bytes(rest[:10_000])))
            if b"\n" in chunk and not is_last and (end := _end_of_last_row(data := bytes(rest))):
                yield Block(line, data := data[:end])
                line += count_byte(data, "\n")
                del rest[:end]
            if len(rest) - rest.rfind(b"\n") > (
                limit := MAX_JSON_BYTES if is_json else MAX_LINE_BYTES
            ):
                line += rest.count(b"\n")
                raise TickstatsError(f"line {line} is longer than {limit:,} bytes")
        if rest := rest + _as_utf_8(text, b"", final=True):
            yield Block(line, bytes(rest).removesuffix(b"\n") + b"\n")

    def _unpacked(self) -> Any:
        opening = self._file.peek(8)
        if opening.startswith(_OLD_WORKBOOK):
            raise TickstatsError("is a workbook. Save it as CSV")
        for magic, module in _DECOMPRESSORS.items():
            if opening.startswith(magic):
                return import_module(module).open(self._file)
        if not opening.startswith(_ZIP):
            return self._file
        file: IO[bytes] = self._file
        try:
            if self.is_pipe:  # a zip's index is at its end
                shutil.copyfileobj(self._file, file := self._temporary_file())
            archive = self._held.enter_context(zipfile.ZipFile(file))
            # Not folders, nor what macOS adds of its own.
            names = [
                n for n in archive.namelist() if not re.search(r"/$|^__MACOSX/|\.DS_Store$", n)
            ]
            if len(names) != 1:
                raise TickstatsError(f"is a zip of {len(names)} files, not one. {_WORKBOOK_ADVICE}")
            return archive.open(names[0])
        except (zipfile.BadZipFile, OSError, RuntimeError, ValueError) as error:
            raise TickstatsError(f"cannot be unzipped: {error}. {_WORKBOOK_ADVICE}") from None

    def _temporary_file(self) -> IO[bytes]:
        return self._held.enter_context(tempfile.NamedTemporaryFile(prefix="tickstats-"))

    def _read(self, size: int, wait: bool) -> bytes:
        try:
            data: bytes = self._stream.read(size) if wait else self._stream.read1(size)
            return data
        except Exception as error:  # each decompressor has errors of its own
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


def read_ahead(items: Iterable[Item], depth: int) -> Generator[Item | None]:
    """Yields the items, and None for each IDLE_S spent waiting. At most `depth` are held."""
    ready: queue.Queue[Item | BaseException] = queue.Queue(depth)
    abandoned = threading.Event()

    def hand_over(item: Item | BaseException) -> bool:
        while not abandoned.is_set():
            with suppress(queue.Full):
                ready.put(item, timeout=IDLE_S)
                return True
        return False

    def produce() -> None:
        try:
            if all(map(hand_over, items)):
                hand_over(StopIteration())
        except BaseException as error:
            hand_over(error)

    # A daemon, because nothing can interrupt a read from a pipe.
    threading.Thread(target=produce, name="read-ahead", daemon=True).start()
    try:
        while True:
            try:
                item = ready.get(timeout=IDLE_S)
            except queue.Empty:
                yield None
                continue
            if isinstance(item, StopIteration):
                return
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        abandoned.set()
