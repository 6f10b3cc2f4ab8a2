# Two hash tables that read packed texts in place: series by name, and the ticks seen so far.
# Each hashes a whole batch first and asks for its slots, so that the waits for memory overlap.

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, memset

import secrets

import numpy as np

cdef enum:
    NAME_BYTES = 40  # whole words; a longer name is never cached
    SLOTS_PER_SERIES = 4
    LOOK_AHEAD = 16
    MIN_SLOTS = 64
    # What a key takes of the table at the moment when that doubles.
    SLOT_BYTES_PER_KEY = 72
    BYTES_PER_SECOND = 200

# So that a producer cannot choose keys that collide.
cdef uint64_t SEED = secrets.randbits(64), MULTIPLIER = secrets.randbits(64) | 1


cdef inline uint32_t hash_of(Text text, uint64_t salt) noexcept nogil:
    cdef uint64_t state = SEED ^ (salt << 32) ^ text.length
    cdef Py_ssize_t done = 0
    while done < text.length:
        state = (state ^ head_of(text.start + done, text.length - done)) * MULTIPLIER
        state = (state ^ state >> 32) * 0x9E3779B97F4A7C15ULL
        state ^= state >> 29
        done += WORD
    return state >> 32


cdef inline void* address_of(bytearray column):
    return <char*>column


cdef struct Name:
    int32_t source
    int32_t length  # 0 while the series is not cached
    char[NAME_BYTES] letters


@cython.final
cdef class NameCache:
    """As _engine/name_cache.py, for the scanner's names."""

    cdef readonly Py_ssize_t capacity
    cdef Name* names  # by series
    cdef int32_t* slots  # a series plus 1, which counts only if its name is the one sought
    cdef Py_ssize_t filled, mask

    def __cinit__(self, Py_ssize_t capacity):
        if capacity < 1 or capacity & (capacity - 1):
            raise ValueError("the capacity must be a power of two")
        self.capacity, self.mask = capacity, capacity * SLOTS_PER_SERIES - 1
        self.names = <Name*>calloc(capacity, sizeof(Name))
        self.slots = <int32_t*>calloc(self.mask + 1, sizeof(int32_t))
        if not (self.names and self.slots):
            raise MemoryError

    def __dealloc__(self):
        free(self.names)
        free(self.slots)

    @property
    def nbytes(self):
        return self.capacity * (sizeof(Name) + SLOTS_PER_SERIES * sizeof(int32_t))

    def number(self, int32_t source, Texts names not None, look_up):
        cdef Py_ssize_t row, count = len(names)
        column = bytearray(count * sizeof(int64_t))
        cdef int64_t* series = <int64_t*>address_of(column)  # until it is known, its slot
        for row in range(count):
            series[row] = hash_of(names.at(row), source) & self.mask
            prefetch(&self.slots[series[row]])
        cdef list missed = []
        for row in range(count):
            if row + LOOK_AHEAD < count:
                prefetch(&self.names[max(self.slots[series[row + LOOK_AHEAD]] - 1, 0)])
            series[row] = self.find(source, names.at(row), series[row])
            if series[row] < 0:
                missed.append(row)
        if missed:
            for row, number in zip(missed, look_up([names[row] for row in missed]).tolist()):
                series[row] = number
                self.learn(source, names.at(row), number)
        return np.frombuffer(column, np.int64)

    def forget(self, Py_ssize_t series):
        if 0 <= series < self.capacity:
            self.names[series].length = 0

    cdef inline int64_t find(self, int32_t source, Text name, Py_ssize_t slot) noexcept:
        cdef Name* known
        while self.slots[slot]:
            known = &self.names[self.slots[slot] - 1]
            if known.source == source and are_equal(Text(&known.letters[0], known.length), name):
                return self.slots[slot] - 1
            slot = (slot + 1) & self.mask
        return -1

    cdef void learn(self, int32_t source, Text name, Py_ssize_t series) noexcept:
        cdef Py_ssize_t slot = hash_of(name, source) & self.mask
        if not 0 <= series < self.capacity or name.length > NAME_BYTES:
            return
        if self.find(source, name, slot) >= 0:
            return
        if 2 * self.filled > self.mask:  # Half of them at least are of forgotten series.
            memset(self.slots, 0, (self.mask + 1) * sizeof(int32_t))
            self.filled = 0
        while self.slots[slot]:
            slot = (slot + 1) & self.mask
        self.slots[slot] = series + 1
        self.filled += 1
        self.names[series].source, self.names[series].length = source, name.length
        memcpy(self.names[series].letters, name.start, name.length)


cdef struct Slot:
    void* second  # a Second; NULL in an empty slot
    uint32_t start  # of the key among that second's
    uint32_t hash


@cython.final
cdef class Second:
    """The keys that were first seen in one second, each after its length."""

    cdef Buffer keys
    cdef Py_ssize_t expired  # how many of those bytes

    def __cinit__(self):
        self.keys = Buffer()

    cdef inline Text at(self, Py_ssize_t start) noexcept:
        cdef uint32_t length
        memcpy(&length, self.keys.data + start, sizeof(length))
        return Text(self.keys.data + start + sizeof(length), length)


@cython.final
cdef class Keys:
    """As the class of that name in _engine/dedupe.py."""

    cdef object room  # for the slots. NumPy asks for huge pages, which make look-ups much quicker.
    cdef Slot* slots
    cdef Py_ssize_t count, mask, key_bytes
    cdef dict seconds

    def __cinit__(self):
        self.seconds, self.mask = {}, -1

    @property
    def nbytes(self):
        slot_bytes = max(self.count * SLOT_BYTES_PER_KEY, (self.mask + 1) * <int>sizeof(Slot))
        return slot_bytes + self.key_bytes + len(self.seconds) * BYTES_PER_SECOND

    def add(self, identities, seconds):
        cdef Texts keys = packed_identities(identities)
        cdef Py_ssize_t row, count = len(keys)
        if len(seconds) != count:
            raise ValueError("each identity needs a second")
        if 10 * (self.count + count) > 7 * self.mask:
            self.resize(self.count + count)
        is_first, apart = bytearray(b"\1") * count, []
        second_column = bytearray(np.ascontiguousarray(seconds, np.int64).data)
        hash_column = bytearray(count * sizeof(uint32_t))
        cdef int64_t* second_of = <int64_t*>address_of(second_column)
        cdef uint32_t* hashes = <uint32_t*>address_of(hash_column)
        cdef Second second = None
        cdef Slot* slot
        for row in range(count):
            hashes[row] = hash_of(keys.at(row), 0)
        for row in range(count):
            if row + LOOK_AHEAD < count:
                prefetch(&self.slots[hashes[row + LOOK_AHEAD] & self.mask])
            if row and second_of[row] != second_of[row - 1]:
                second = None
            if not keys.at(row).length:
                continue
            if second is None:
                second = self.seconds.setdefault(second_of[row], Second())
            slot = self.find(keys.at(row), hashes[row])
            if not slot.second:
                self.put(slot, second, keys.at(row), hashes[row])
            else:
                is_first[row] = False
                if slot.second != <void*>second:
                    apart.append(row)
        return np.frombuffer(is_first, np.bool_), apart

    def expire(self, before, Py_ssize_t budget):
        cdef Second second
        cdef Text key
        for number in [number for number in self.seconds if number < before]:
            second = self.seconds[number]
            while budget and second.expired < second.keys.size:
                key = second.at(second.expired)
                self.remove(self.find(key, hash_of(key, 0)) - self.slots)
                second.expired += sizeof(uint32_t) + key.length
                budget -= 1
            if second.expired == second.keys.size:
                self.key_bytes -= second.keys.capacity
                del self.seconds[number]
        if not self.count:
            self.room, self.slots, self.mask = None, NULL, -1
        elif 16 * self.count < self.mask and self.mask > MIN_SLOTS:
            self.resize(2 * self.count)
        return budget

    cdef inline Slot* find(self, Text key, uint32_t hash) noexcept:
        """The key's slot, or the empty one that it would take."""
        cdef Slot* slot = &self.slots[hash & self.mask]
        cdef Text known
        while slot.second:
            if slot.hash == hash:
                known = (<Second>slot.second).at(slot.start)
                if known.length == key.length and not memcmp(known.start, key.start, key.length):
                    break
            slot = &self.slots[(slot - self.slots + 1) & self.mask]
        return slot

    cdef inline int put(self, Slot* slot, Second second, Text key, uint32_t hash) except -1:
        cdef Py_ssize_t start = second.keys.size, capacity = second.keys.capacity
        cdef uint32_t length = key.length
        if start >> 32:
            raise MemoryError("one second has over 4 GB of trade ids")
        second.keys.add(&length, sizeof(length))
        second.keys.add(key.start, length)
        second.keys.check()
        slot[0] = Slot(<void*>second, start, hash)
        self.count += 1
        self.key_bytes += second.keys.capacity - capacity
        return 0

    cdef void remove(self, Py_ssize_t hole) noexcept:
        """Moves later keys up, so that no search ends early at the hole."""
        cdef Py_ssize_t at = (hole + 1) & self.mask
        while self.slots[at].second:
            if (at - <Py_ssize_t>self.slots[at].hash) & self.mask >= (at - hole) & self.mask:
                self.slots[hole], hole = self.slots[at], at
            at = (at + 1) & self.mask
        self.slots[hole].second = NULL
        self.count -= 1

    cdef int resize(self, Py_ssize_t keys) except -1:
        cdef Py_ssize_t place, at, mask = MIN_SLOTS - 1
        while 10 * keys > 7 * mask:
            mask = 2 * mask + 1
        room = np.zeros((mask + 1) * sizeof(Slot), np.uint8)
        cdef Slot* slots = <Slot*>start_of_array(room, np.uint8, len(room), PyBUF_WRITABLE)
        for place in range(self.mask + 1):
            if self.slots[place].second:
                at = self.slots[place].hash & mask
                while slots[at].second:
                    at = (at + 1) & mask
                slots[at] = self.slots[place]
        self.room, self.slots, self.mask = room, slots, mask
        return 0
