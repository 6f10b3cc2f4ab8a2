# Columns of text without a Python object for each row.

cimport cython
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy

import numpy as np

cdef enum:
    WORD = 8  # Texts are read this many bytes at a time, so spare bytes follow the last of them.
    BETWEEN_PARTS = 0xFF  # of an identity; no UTF-8 text has this byte


cdef struct Text:
    const char* start
    Py_ssize_t length


cdef extern from *:
    """
    #if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
    #error "the compiled lane reads words with their first byte lowest"
    #endif
    """
    int trailing_zeros "__builtin_ctzll"(uint64_t word) noexcept nogil
    void prefetch "__builtin_prefetch"(const void* address) noexcept nogil


cdef inline uint64_t word_at(const char* at) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, at, WORD)
    return word


cdef inline uint64_t mask_of(Py_ssize_t length) noexcept nogil:
    return ~0ULL if length >= WORD else (1ULL << 8 * length) - 1


cdef inline uint64_t head_of(const char* at, Py_ssize_t length) noexcept nogil:
    """Up to a word of these bytes, and zeros after them."""
    return word_at(at) & mask_of(length)


cdef inline bint are_equal(Text one, Text other) noexcept nogil:
    cdef Py_ssize_t done = 0
    if one.length != other.length:
        return False
    while done < one.length:
        if head_of(one.start + done, one.length - done) != head_of(
            other.start + done, one.length - done
        ):
            return False
        done += WORD
    return True


cdef inline bytes padded(bytes text):
    return text + bytes(WORD)


@cython.final
cdef class Buffer:
    """Bytes that grow without the GIL. After a failed allocation nothing more is added."""

    cdef char* data
    cdef Py_ssize_t size, capacity
    cdef bint has_failed

    def __dealloc__(self):
        free(self.data)

    cdef inline void add(self, const void* start, Py_ssize_t length) noexcept nogil:
        cdef char* room = self.extend(length) if length else NULL
        if room:
            memcpy(room, start, length)

    cdef inline char* extend(self, Py_ssize_t length) noexcept nogil:
        """Where to write that many more bytes, or NULL."""
        if self.size + length > self.capacity and not self.grow(length):
            return NULL
        self.size += length
        return self.data + self.size - length

    cdef inline void add_text(self, Text text) noexcept nogil:
        """A word at a time, which for short texts is quicker than a call."""
        cdef char* room = self.extend(text.length) if text.length else NULL
        cdef Py_ssize_t done = 0
        while room and done < text.length:
            memcpy(room + done, text.start + done, WORD)
            done += WORD

    cdef inline void add_int(self, int64_t number) noexcept nogil:
        cdef char* room = self.extend(sizeof(number))
        if room:
            memcpy(room, &number, sizeof(number))

    cdef bint grow(self, Py_ssize_t length) noexcept nogil:
        cdef Py_ssize_t capacity = (self.size + length) * 3 // 2 + 64
        cdef char* data = NULL if self.has_failed else <char*>realloc(self.data, capacity + WORD)
        if data:
            self.data, self.capacity = data, capacity
        self.has_failed = not data
        return not self.has_failed

    cdef int check(self) except -1:
        if self.has_failed:
            raise MemoryError
        return 0

    cdef array(self, dtype):
        self.check()
        return np.frombuffer(PyByteArray_FromStringAndSize(self.data, self.size), dtype)


cdef class Texts:
    """A sequence of strings, in which an empty one reads as None."""

    cdef Buffer letters, ends

    def __cinit__(self):
        self.letters, self.ends = Buffer(), Buffer()

    def __len__(self):
        return self.ends.size // sizeof(int64_t)

    def __getitem__(self, Py_ssize_t row):
        if not 0 <= row < self.ends.size // <Py_ssize_t>sizeof(int64_t):
            raise IndexError(row)
        cdef Text text = self.at(row)
        return self.read(text.start[:text.length]) if text.length else None

    cdef read(self, bytes text):
        return text.decode()

    @cython.final
    cdef inline Text at(self, Py_ssize_t row) noexcept nogil:
        cdef int64_t* ends = <int64_t*>self.ends.data
        cdef int64_t start = ends[row - 1] if row else 0
        return Text(self.letters.data + start, ends[row] - start)

    @cython.final
    cdef inline void end_row(self) noexcept nogil:
        self.ends.add_int(self.letters.size)

    @cython.final
    cdef void truncate(self, Py_ssize_t rows) noexcept nogil:
        if rows * <Py_ssize_t>sizeof(int64_t) <= self.ends.size:
            self.ends.size = rows * sizeof(int64_t)
            self.letters.size = (<int64_t*>self.ends.data)[rows - 1] if rows else 0

    cdef Texts checked(self):
        self.letters.check()
        self.ends.check()
        return self


cdef class Identities(Texts):
    """Each row is an instrument and its trade's id or time, and reads as that pair."""

    cdef bint is_by_time

    cdef read(self, bytes text):
        name, _, rest = text.partition(b"\xff")
        return name.decode(), int(rest) if self.is_by_time else rest.decode()


cdef Identities packed_identities(identities):
    """A pair gets the same bytes as from the scanner."""
    if isinstance(identities, Identities):
        return identities
    cdef Identities packed = Identities()
    cdef bytes key
    for identity in identities:
        if identity is not None:
            parts = identity if type(identity) is tuple else (identity,)
            key = b"\xff".join([str(part).encode("utf-8", "surrogatepass") for part in parts])
            packed.letters.add(<char*>key, len(key))
        packed.end_row()
    return packed.checked()
