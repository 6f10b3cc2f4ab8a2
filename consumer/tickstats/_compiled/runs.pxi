# Drains librdkafka's queue into runs of records, which become Python objects only on demand.
# What is declared here is public in rdkafka.h.

cimport cython
from libc.stdint cimport int32_t, int64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy


cdef struct Message:
    int err
    void* rkt
    int32_t partition
    char* payload
    size_t len
    char* key
    size_t key_len
    int64_t offset
    void* opaque

ctypedef Py_ssize_t (*ConsumeBatch)(void*, int, Message**, size_t) noexcept nogil
ctypedef void (*Destroy)(Message*) noexcept nogil
ctypedef int64_t (*Timestamp)(Message*, int*) noexcept nogil
ctypedef int32_t (*LeaderEpoch)(Message*) noexcept nogil
ctypedef const char* (*Describe)(void*) noexcept nogil
ctypedef int (*Headers)(Message*, void**) noexcept nogil
ctypedef int (*HeaderAt)(void*, size_t, const char**, const char**, size_t*) noexcept nogil


cdef struct Entry:
    int64_t offset
    int64_t time_ms
    int time_kind
    int32_t epoch
    # Each starts at NULL if the record has none. A zero byte follows, at which the scanner stops.
    Text key
    Text value


@cython.final
cdef class Store:
    """Copies of messages of one partition, so that none outlives its client."""

    cdef str topic
    cdef int partition
    cdef Entry* entries
    cdef char* letters
    cdef char* unused
    cdef dict headers  # by offset, and only of records without a value: markers are such

    def __cinit__(self, str topic, int partition, size_t count, size_t letter_count):
        self.topic, self.partition, self.headers = topic, partition, {}
        self.entries = <Entry*>malloc(count * sizeof(Entry))
        self.letters = self.unused = <char*>malloc(letter_count + 2 * count + 2 * WORD)
        if not (self.entries and self.letters):
            raise MemoryError

    def __dealloc__(self):
        free(self.entries)
        free(self.letters)

    cdef inline Text copy(self, const char* start, size_t length) noexcept nogil:
        if not start:
            return Text(NULL, 0)
        memcpy(self.unused, start, length)
        self.unused[length] = 0
        self.unused += length + 1
        return Text(self.unused - length - 1, length)

    cdef inline Entry* put(self, Py_ssize_t place, Message* message) noexcept nogil:
        cdef Entry* entry = &self.entries[place]
        entry.offset = message.offset
        entry.key = self.copy(message.key, message.key_len)
        entry.value = self.copy(message.payload, message.len)
        return entry


@cython.final
@cython.no_gc
cdef class Record:
    cdef Store store
    cdef Entry* entry

    def __init__(self):
        raise TypeError("records come from a run")

    def topic(self):
        return self.store.topic

    def partition(self):
        return self.store.partition

    def offset(self):
        return self.entry.offset

    def key(self):
        return bytes_or_none(self.entry.key)

    def value(self):
        return bytes_or_none(self.entry.value)

    def headers(self):
        return self.store.headers.get(self.entry.offset)

    def timestamp(self):
        return self.entry.time_kind, self.entry.time_ms

    def leader_epoch(self):
        return self.entry.epoch if self.entry.epoch >= 0 else None


cdef bytes_or_none(Text text):
    return text.start[:text.length] if text.start else None


@cython.final
cdef class Run:
    """A sequence of records of one partition."""

    cdef Store store
    cdef Entry* entries
    cdef Py_ssize_t count
    cdef public object scanned  # what its decoder made of it beforehand

    def __len__(self):
        return self.count

    def __getitem__(self, where):
        if isinstance(where, slice):
            places = range(self.count)[where]
            if places.step != 1:
                raise ValueError("a run has no gaps")
            return run_of(self.store, self.entries + <Py_ssize_t>places.start, len(places))
        cdef Py_ssize_t place = where
        if not -self.count <= place < self.count:
            raise IndexError(place)
        cdef Record record = Record.__new__(Record)
        record.store = self.store
        record.entry = &self.entries[place + self.count if place < 0 else place]
        return record

    def without_value(self):
        cdef Py_ssize_t place
        return [place for place in range(self.count) if not self.entries[place].value.start]

    @staticmethod
    def of(records):
        """A copy of records that did not come from a queue, without their headers."""
        cdef Message message
        cdef Entry* entry
        pairs = [(record.key(), record.value()) for record in records]
        size = sum([len(key or b"") + len(value or b"") for key, value in pairs])
        cdef Store store = Store(records[0].topic(), records[0].partition(), len(pairs), size)
        for place, (key, value) in enumerate(pairs):
            message.key = start_of(key)
            message.payload = start_of(value)
            message.key_len, message.len = len(key or b""), len(value or b"")
            message.offset = records[place].offset()
            entry = store.put(place, &message)
            entry.time_kind, entry.time_ms = records[place].timestamp()
            entry.epoch = -1
        return run_of(store, store.entries, len(pairs))


cdef char* start_of(bytes text) noexcept:
    if text is None:
        return NULL
    return text


cdef Run run_of(Store store, Entry* entries, Py_ssize_t count):
    cdef Run run = Run.__new__(Run)
    run.store, run.entries, run.count = store, entries, count
    return run


@cython.final
cdef class Drain:
    cdef ConsumeBatch consume_batch
    cdef Destroy destroy
    cdef Timestamp timestamp
    cdef LeaderEpoch leader_epoch
    cdef Describe error_text, topic_name
    cdef Headers headers
    cdef HeaderAt header_at

    def __cinit__(self, address_of):
        """`address_of` finds a function of librdkafka by its name."""
        self.consume_batch = <ConsumeBatch><uintptr_t>address_of("rd_kafka_consume_batch_queue")
        self.destroy = <Destroy><uintptr_t>address_of("rd_kafka_message_destroy")
        self.timestamp = <Timestamp><uintptr_t>address_of("rd_kafka_message_timestamp")
        self.leader_epoch = <LeaderEpoch><uintptr_t>address_of("rd_kafka_message_leader_epoch")
        self.error_text = <Describe><uintptr_t>address_of("rd_kafka_message_errstr")
        self.topic_name = <Describe><uintptr_t>address_of("rd_kafka_topic_name")
        self.headers = <Headers><uintptr_t>address_of("rd_kafka_message_headers")
        self.header_at = <HeaderAt><uintptr_t>address_of("rd_kafka_header_get_all")

    def take(self, uintptr_t queue, size_t limit, int timeout_ms, size_t max_run_bytes):
        """In order: (topic, partition, run, bytes) and (topic, partition, error code, text)."""
        cdef Message** messages = <Message**>malloc(limit * sizeof(Message*))
        cdef Py_ssize_t count, more, place
        if not messages:
            raise MemoryError
        with nogil:
            # Asking for all at once would wait until all have come.
            count = self.consume_batch(<void*>queue, timeout_ms, messages, 1) if timeout_ms else 0
            if count > 0 or not timeout_ms:
                more = self.consume_batch(<void*>queue, 0, messages + count, limit - count)
                count += max(more, 0)
        try:
            return self.split(messages, count, max_run_bytes)
        finally:
            for place in range(count):
                if messages[place]:
                    self.destroy(messages[place])
            free(messages)

    cdef list split(self, Message** messages, Py_ssize_t count, size_t max_run_bytes):
        cdef Py_ssize_t start = 0, end
        cdef Message* first
        cdef size_t size
        cdef Store store
        cdef list parts = []
        while start < count:
            first, end = messages[start], start + 1
            topic = self.topic_name(first.rkt).decode() if first.rkt else None
            if first.err:
                text = self.error_text(first).decode("utf-8", "replace")
                parts.append((topic, first.partition, first.err, text))
            else:
                size = first.len + first.key_len
                while end < count and follows(messages[end], first):
                    if size + messages[end].len + messages[end].key_len > max_run_bytes:
                        break
                    size += messages[end].len + messages[end].key_len
                    end += 1
                store = Store(topic, first.partition, end - start, size)
                run = self.move(store, messages + start, end - start)
                parts.append((topic, store.partition, run, size))
            start = end
        return parts

    cdef Run move(self, Store store, Message** messages, Py_ssize_t count):
        """Copies the messages, and destroys them."""
        cdef Py_ssize_t place
        cdef Entry* entry
        for place in range(count):
            if not messages[place].payload:
                store.headers[messages[place].offset] = self.headers_of(messages[place])
        with nogil:
            for place in range(count):
                entry = store.put(place, messages[place])
                entry.time_ms = self.timestamp(messages[place], &entry.time_kind)
                entry.epoch = self.leader_epoch(messages[place])
                self.destroy(messages[place])
                messages[place] = NULL
        return run_of(store, store.entries, count)

    cdef list headers_of(self, Message* message):
        cdef void* headers
        cdef const char* name
        cdef const char* value
        cdef size_t size
        if self.headers(message, &headers):
            return None
        cdef list found = []
        while not self.header_at(headers, len(found), &name, &value, &size):
            found.append((name.decode("utf-8", "replace"), bytes_or_none(Text(value, size))))
        return found


cdef inline bint follows(Message* message, Message* first) noexcept:
    return not message.err and message.rkt == first.rkt and message.partition == first.partition
