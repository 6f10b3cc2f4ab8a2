# Fills columns from the messages that it fully understands, and lists the others. It refuses
# nothing. _decode/scanned.py describes the mappings to it, and the Python decoder is its reference.

cimport cython
from libc.stdint cimport int8_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp

import numpy as np

cdef enum:
    # A mapping beyond these limits stays with the Python decoder.
    MAX_STEPS = 8
    MAX_VALUES = 24
    MAX_TESTS = 8
    MAX_SCOPES = 2
    MAX_MAPPINGS = 8
    WALK = -2  # in place of a step's key: go on from each item, if this is an array

cdef enum Origin:
    UNSET
    TRADE
    MESSAGE
    RECORD_KEY
    RECORD_TIME

cdef enum Verdict:
    NO
    YES
    UNSURE


cdef struct Step:
    int key
    int index  # in an array; -1 if the key is no number


cdef struct Path:
    Origin origin
    int length
    Step[MAX_STEPS] steps


cdef struct Test:
    Path path
    bint is_negated
    int count
    Node[MAX_VALUES] values


cdef struct Tests:
    int count
    Test[MAX_TESTS] each


cdef struct Mapping:
    bint starts_search  # Those that follow it without this read the same trades.
    Path route, sort_by
    Tests message_tests, trade_tests, amendment_tests, side_tests
    Path instrument, price, other_price, timestamp, size, exact_size, trade_id
    Path[MAX_SCOPES] id_scopes
    bint is_named, is_size_signed
    uint64_t naming_keys
    int64_t unit_ns


cdef struct Row:
    double price
    double size
    int64_t time_ms
    int64_t place
    int8_t side


cdef struct Found:
    Node* node
    Text id


cdef dict ORIGINS = {
    "TRADE": TRADE, "MESSAGE": MESSAGE, "RECORD_KEY": RECORD_KEY, "RECORD_TIME": RECORD_TIME
}
cdef Node ABSENT = Node(NOTHING, NO_KEY, NULL, 0, Text(NULL, 0))
cdef Node UNREADABLE = Node(OBJECT, NO_KEY, NULL, 0, Text(NULL, 0))


cdef inline Node* child(Node* node, Step step) noexcept nogil:
    cdef Node* member = node + 1
    if node.kind == OBJECT and node.keys >> step.key & 1:
        while member.key != step.key:
            member = member.after
        return member
    if node.kind != ARRAY or step.index < 0:
        return &ABSENT
    while member < node.after and step.index:
        member, step.index = member.after, step.index - 1
    return member if member < node.after else &ABSENT


cdef inline Verdict is_listed(Test* test, Node* node) noexcept nogil:
    cdef int place
    if node.kind >= FRACTION:
        return UNSURE
    for place in range(test.count):
        if test.values[place].kind == node.kind and are_equal(test.values[place].text, node.text):
            return YES
    return NO


cdef inline Verdict holds(Test* test, Node* node) noexcept nogil:
    """Of an array, any one item may match."""
    cdef Verdict verdict = NO
    cdef Node* item = node + 1
    if node.kind != ARRAY:
        verdict = is_listed(test, node)
    while node.kind == ARRAY and item < node.after and verdict == NO:
        verdict, item = is_listed(test, item), item.after
    return UNSURE if verdict == UNSURE else YES if (verdict == YES) != test.is_negated else NO


cdef int compare_ids(const void* left, const void* right) noexcept nogil:
    cdef Found* one = <Found*>left
    cdef Found* other = <Found*>right
    if one.id.length != other.id.length:
        return -1 if one.id.length < other.id.length else 1
    cdef int order = memcmp(one.id.start, other.id.start, one.id.length)
    return order if order else -1 if one.node < other.node else 1


cdef Text digits_of(int64_t number, char* end) noexcept nogil:
    """Writes a number that is not negative before `end`."""
    cdef char* start = end
    while number or start == end:
        start -= 1
        start[0], number = c"0" + number % 10, number // 10
    return Text(start, end - start)


@cython.final
cdef class Columns:
    cdef Texts names, trade_ids
    cdef Identities identities
    cdef Buffer rows, left
    cdef Py_ssize_t count, skipped

    def __cinit__(self):
        self.names, self.trade_ids, self.identities = Texts(), Texts(), Identities()
        self.rows, self.left = Buffer(), Buffer()

    cdef void truncate(self, Py_ssize_t count) noexcept nogil:
        self.count = count
        self.names.truncate(count)
        self.trade_ids.truncate(count)
        self.identities.truncate(count)
        self.rows.size = min(self.rows.size, count * <int>sizeof(Row))

    cdef tuple arrays(self):
        self.rows.check()
        prices, sizes = np.empty(self.count), np.empty(self.count)
        sides = np.empty(self.count, np.int8)
        times_ms, places = np.empty(self.count, np.int64), np.empty(self.count, np.int64)
        cdef double* price = <double*>start_of_array(prices, np.float64, self.count)
        cdef double* size = <double*>start_of_array(sizes, np.float64, self.count)
        cdef int8_t* side = <int8_t*>start_of_array(sides, np.int8, self.count)
        cdef int64_t* time_ms = <int64_t*>start_of_array(times_ms, np.int64, self.count)
        cdef int64_t* place = <int64_t*>start_of_array(places, np.int64, self.count)
        cdef Row* rows = <Row*>self.rows.data
        cdef Py_ssize_t at
        for at in range(self.count):
            price[at], size[at], side[at] = rows[at].price, rows[at].size, rows[at].side
            time_ms[at], place[at] = rows[at].time_ms, rows[at].place
        return prices, times_ms, sizes, sides, places


@cython.final
cdef class Scanner:
    """For one thread at a time. Raises OverflowError for mappings that it has no room for."""

    cdef Parser parser
    cdef Mapping[MAX_MAPPINGS] mappings
    cdef int mapping_count
    cdef list texts  # keeps the bytes of the prefix and of the tests alive
    cdef Text prefix
    cdef Py_ssize_t max_message_bytes, max_name_bytes, max_id_bytes
    cdef bint is_by_time, is_by_id, needs_ids
    # Of the run and the message in hand.
    cdef Columns columns
    cdef Buffer found
    cdef Py_ssize_t place
    cdef Entry* entry
    cdef Node* message
    cdef Node record_key, record_time
    cdef char[20 + WORD] record_time_digits

    def __cinit__(self, plan):
        self.parser, self.found, self.texts = Parser(), Buffer(), [padded(plan.prefix)]
        self.prefix = Text(<bytes>self.texts[0], len(plan.prefix))
        self.max_message_bytes, self.max_name_bytes, self.max_id_bytes = plan.max_bytes
        self.is_by_time, self.is_by_id = plan.identity == "timestamp", plan.identity == "trade_id"
        self.needs_ids = self.is_by_id or plan.with_trade_ids
        self.mapping_count = counted(plan.mappings, MAX_MAPPINGS)
        for place, given in enumerate(plan.mappings):
            self.set_mapping(&self.mappings[place], given)

    cdef int set_mapping(self, Mapping* mapping, given) except -1:
        mapping.starts_search, mapping.unit_ns = given.starts_search, given.unit_ns
        mapping.is_named, mapping.is_size_signed = not given.naming_keys, given.is_size_signed
        for name in given.naming_keys:
            mapping.naming_keys |= <uint64_t>1 << self.parser.want(name)
        self.set_path(&mapping.route, given.route)
        self.set_path(&mapping.sort_by, given.sort_by)
        self.set_path(&mapping.instrument, given.instrument)
        self.set_path(&mapping.price, given.price)
        self.set_path(&mapping.other_price, given.other_price)
        self.set_path(&mapping.timestamp, given.timestamp)
        self.set_path(&mapping.size, given.size)
        self.set_path(&mapping.exact_size, given.exact_size)
        self.set_path(&mapping.trade_id, given.trade_id)
        for place in range(counted(given.id_scopes, MAX_SCOPES)):
            self.set_path(&mapping.id_scopes[place], given.id_scopes[place])
        self.set_tests(&mapping.message_tests, given.message_tests)
        self.set_tests(&mapping.trade_tests, given.trade_tests)
        self.set_tests(&mapping.amendment_tests, given.amendment_tests)
        return self.set_tests(&mapping.side_tests, given.side_tests)

    cdef int set_path(self, Path* path, given) except -1:
        if given is not None:
            origin, steps = given
            path.origin = ORIGINS[origin]
            path.length = counted(steps, MAX_STEPS)
            for place, (key, index) in enumerate(steps):
                path.steps[place] = Step(WALK if key is None else self.parser.want(key), index)
        return 0

    cdef int set_tests(self, Tests* tests, given) except -1:
        cdef Test* test
        tests.count = counted(given, MAX_TESTS)
        for place, (path, values, is_negated) in enumerate(given):
            test = &tests.each[place]
            self.set_path(&test.path, path)
            test.is_negated, test.count = is_negated, counted(values, MAX_VALUES)
            for number, (kind, text) in enumerate(values):
                test.values[number].kind = kind
                self.texts.append(padded(text))
                test.values[number].text = Text(<bytes>self.texts[-1], len(text))
        return 0

    def scan(self, Run run not None):
        cdef Columns columns = Columns()
        cdef Py_ssize_t place, count
        self.columns = columns
        columns.rows.grow(run.count * sizeof(Row))
        columns.names.letters.grow(run.count * WORD)
        columns.names.ends.grow(run.count * sizeof(int64_t))
        columns.identities.is_by_time = self.is_by_time
        with nogil:
            for place in range(run.count):
                count, self.place, self.entry = columns.count, place, &run.entries[place]
                if not self.read_message():
                    columns.truncate(count)
                    columns.left.add_int(place)
        self.columns = None
        self.found.check()
        return (
            columns.names.checked(),
            *columns.arrays(),
            columns.identities.checked(),
            columns.trade_ids.checked(),
            columns.skipped,
            columns.left.array(np.int64),
        )

    cdef bint read_message(self) noexcept nogil:
        """The first search that yields a trade is the only one that is read."""
        cdef Py_ssize_t before = self.columns.count, outcomes = 1, count, row
        cdef int first
        if not 0 < self.entry.value.length <= self.max_message_bytes:
            return False
        self.message = self.parser.parse(self.entry.value)
        if not self.message or self.message.kind < ARRAY:
            return False
        for first in range(self.mapping_count):
            if self.mappings[first].starts_search and self.columns.count == before:
                count = self.search(&self.mappings[first])
                if count < 0:
                    return False
                outcomes = max(outcomes, count)
                for row in range(count):
                    if not self.offer((<Found*>self.found.data)[row].node, first):
                        return False
        self.columns.skipped += outcomes - (self.columns.count - before)
        return True

    cdef Py_ssize_t search(self, Mapping* mapping) noexcept nogil:
        """How many trades it has put in `found`, or -1."""
        cdef Verdict verdict = self.all_hold(&mapping.message_tests, self.message)
        if verdict != YES:
            return 0 if verdict == NO else -1
        self.found.size = 0
        self.collect(self.message, &mapping.route, 0)
        cdef Found* found = <Found*>self.found.data
        cdef Py_ssize_t row, count = self.found.size // sizeof(Found)
        cdef Node* trade_id
        if mapping.sort_by.origin != UNSET and count > 1:
            for row in range(count):
                trade_id = self.follow(found[row].node, &mapping.sort_by)
                if trade_id.kind not in (INTEGER, STRING) or mapping.sort_by.origin != TRADE:
                    return -1
                found[row].id = trade_id.text
            qsort(found, count, sizeof(Found), compare_ids)
        return count

    cdef void collect(self, Node* node, Path* route, int done) noexcept nogil:
        cdef Node* item = node + 1
        cdef Found* found
        if done == route.length:
            found = <Found*>self.found.extend(sizeof(Found))
            if found:
                found.node = node
        elif route.steps[done].key != WALK:
            node = child(node, route.steps[done])
            if node.kind != NOTHING:
                self.collect(node, route, done + 1)
        elif node.kind != ARRAY:
            self.collect(node, route, done + 1)
        else:
            while item < node.after:
                self.collect(item, route, done + 1)
                item = item.after

    cdef bint offer(self, Node* trade, int first) noexcept nogil:
        """To the mappings of one search, until one keeps it."""
        cdef Mapping* mapping
        cdef Test* test
        cdef Verdict verdict
        cdef int number, place
        if trade.kind < ARRAY:
            return False
        for number in range(first, self.mapping_count):
            mapping = &self.mappings[number]
            if mapping.starts_search and number > first:
                break
            for place in range(mapping.amendment_tests.count):
                test = &mapping.amendment_tests.each[place]
                if holds(test, self.follow(trade, &test.path)) != NO:
                    return False
            verdict = self.all_hold(&mapping.trade_tests, trade)
            if verdict != NO:
                return verdict == YES and self.read_trade(trade, mapping)
        return True

    cdef inline Verdict all_hold(self, Tests* tests, Node* trade) noexcept nogil:
        cdef Verdict verdict
        cdef int place
        for place in range(tests.count):
            verdict = holds(&tests.each[place], self.follow(trade, &tests.each[place].path))
            if verdict != YES:
                return verdict
        return YES

    cdef inline Node* follow(self, Node* trade, Path* path) noexcept nogil:
        if path.origin == TRADE and path.length == 1:  # the usual case
            return child(trade, path.steps[0])
        return &ABSENT if path.origin == UNSET else self.follow_far(trade, path)

    cdef Node* follow_far(self, Node* trade, Path* path) noexcept nogil:
        cdef int place
        if path.origin >= RECORD_KEY:
            return self.key() if path.origin == RECORD_KEY else self.time()
        cdef Node* node = trade if path.origin == TRADE else self.message
        for place in range(path.length):
            node = child(node, path.steps[place])
        return node

    cdef Node* key(self) noexcept nogil:
        cdef Text key = self.entry.key
        if key.start and past_plain(key.start) != key.start + key.length:
            return &UNREADABLE
        self.record_key.kind, self.record_key.text = STRING, key
        return &self.record_key if key.start else &ABSENT

    cdef Node* time(self) noexcept nogil:
        if self.entry.time_ms < 0:
            return &ABSENT
        self.record_time.kind = INTEGER
        self.record_time.text = digits_of(self.entry.time_ms, self.record_time_digits + 20)
        return &self.record_time

    cdef bint read_trade(self, Node* trade, Mapping* mapping) noexcept nogil:
        cdef double price, size = 0
        cdef int64_t time_ns
        cdef int8_t side = 0
        cdef Node* node = self.follow(trade, &mapping.price)
        cdef Node* other = self.follow(trade, &mapping.other_price)
        if node.kind != NOTHING and other.kind != NOTHING:
            return False
        if not read_decimal(other if node.kind == NOTHING else node, &price):
            return False
        if not read_time(self.follow(trade, &mapping.timestamp), mapping.unit_ns, &time_ns):
            return False
        node = self.follow(trade, &mapping.exact_size)
        if node.kind == NOTHING:
            node = self.follow(trade, &mapping.size)
        if node.kind != NOTHING and not read_decimal(node, &size):
            return False
        if mapping.is_size_signed:
            side, size = (size > 0) - (size < 0), abs(size)
        elif size < 0 or not self.read_side(trade, &mapping.side_tests, &side):
            return False
        if not self.add_name(trade, mapping):
            return False
        if self.needs_ids and not self.add_id(trade, mapping):
            return False
        if self.is_by_time or self.is_by_id:
            self.add_identity(time_ns)
        cdef Row* row = <Row*>self.columns.rows.extend(sizeof(Row))
        if not row:
            return False
        row.price, row.size, row.side = price, size, side
        row.time_ms, row.place = time_ns // 1000000, self.place
        self.columns.count += 1
        return True

    cdef inline bint read_side(self, Node* trade, Tests* tests, int8_t* side) noexcept nogil:
        if not tests.count:
            return True
        cdef Node* node = self.follow(trade, &tests.each[0].path)
        cdef Verdict bought = holds(&tests.each[0], node), sold = holds(&tests.each[1], node)
        side[0] = (bought == YES) - (sold == YES)
        return bought != UNSURE and sold != UNSURE and (node.kind != NOTHING or not side[0])

    cdef inline bint add_name(self, Node* trade, Mapping* mapping) noexcept nogil:
        cdef Node* name = self.follow(trade, &mapping.instrument)
        if name.kind == NOTHING and not (mapping.is_named or trade.keys & mapping.naming_keys):
            name = self.key()
        if name.kind != STRING and not (name.kind == INTEGER and mapping.is_named):
            return False
        if not 0 < name.text.length <= self.max_name_bytes - self.prefix.length:
            return False
        self.columns.names.letters.add_text(self.prefix)
        self.columns.names.letters.add_text(name.text)
        self.columns.names.end_row()
        return not (self.columns.names.letters.has_failed or self.columns.names.ends.has_failed)

    cdef bint add_id(self, Node* trade, Mapping* mapping) noexcept nogil:
        cdef Node* trade_id = self.follow(trade, &mapping.trade_id)
        cdef Node* scope
        cdef int place
        if not self.is_id(trade_id):
            return False
        for place in range(MAX_SCOPES):
            scope = self.follow(trade, &mapping.id_scopes[place])
            if not self.is_id(scope):
                return False
            if scope.kind != NOTHING and trade_id.text.length:
                self.columns.trade_ids.letters.add_text(scope.text)
                self.columns.trade_ids.letters.add(b":", 1)
        self.columns.trade_ids.letters.add_text(trade_id.text)
        self.columns.trade_ids.end_row()
        return not self.columns.trade_ids.ends.has_failed

    cdef inline bint is_id(self, Node* node) noexcept nogil:
        return node.kind in (NOTHING, INTEGER, STRING) and node.text.length <= self.max_id_bytes

    cdef void add_identity(self, int64_t time_ns) noexcept nogil:
        cdef char[20 + WORD] digits
        cdef uint8_t between = BETWEEN_PARTS
        cdef Text name = self.columns.names.at(self.columns.count), rest
        if self.is_by_time:
            rest = digits_of(time_ns, digits + 20)
        else:
            rest = self.columns.trade_ids.at(self.columns.count)
        if rest.length:
            self.columns.identities.letters.add_text(name)
            self.columns.identities.letters.add(&between, 1)
            self.columns.identities.letters.add_text(rest)
        self.columns.identities.end_row()


cdef int counted(items, int most) except -1:
    if len(items) > most:
        raise OverflowError(f"the scanner has room for {most}")
    return len(items)
