# Fills columns from the messages that it fully understands, and lists the others. It refuses
# nothing, and the Python decoder is its reference.

cimport cython
from libc.stdint cimport int8_t, int64_t, uint8_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp

import numpy as np

cdef enum:
    PATIENCE = 8  # So many messages in a row must miss a shape before it is replaced.

cdef enum:  # A trade's fields.
    NAME, PRICE, TIME, SIZE, SIDE, TRADE_ID, FIRST_SCOPE
    FIELD_COUNT = 8  # with MAX_SCOPES of those


cdef struct Trade:
    Mapping* mapping
    Node* node
    Node* fields[FIELD_COUNT]
    bint may_use_key  # as its name


cdef struct Found:
    Node* node
    Text id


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
cdef class Scanner:
    """For one thread at a time. Raises OverflowError for mappings that it has no room for."""

    cdef Parser parser
    cdef Mappings mappings
    cdef bytes prefix_letters
    cdef Text prefix
    cdef Py_ssize_t max_message_bytes, max_name_bytes, max_id_bytes
    cdef bint is_by_time, is_by_id, needs_ids
    # A recent message, or an item of one, and its trade with fields that point into the holes.
    cdef Shape shape
    cdef Trade shaped  # Without a mapping, there is none.
    cdef bint is_shape_an_item
    cdef int misses
    # Of the run and the message in hand.
    cdef Columns columns
    cdef Buffer found
    cdef Py_ssize_t place
    cdef Entry* entry
    cdef Node* message
    cdef Trade trade  # the last that was read from its tree
    cdef Node record_key, record_time
    cdef char[20 + WORD] record_time_digits

    def __cinit__(self, plan):
        self.parser, self.found, self.shape = Parser(), Buffer(), Shape()
        self.mappings = Mappings(plan.mappings, self.parser)
        self.prefix_letters = padded(plan.prefix)
        self.prefix = Text(self.prefix_letters, len(plan.prefix))
        self.max_message_bytes, self.max_name_bytes, self.max_id_bytes = plan.max_bytes
        self.is_by_time, self.is_by_id = plan.identity == "timestamp", plan.identity == "trade_id"
        self.needs_ids = self.is_by_id or plan.with_trade_ids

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

    cdef inline bint read_message(self) noexcept nogil:
        cdef Py_ssize_t before = self.columns.count
        if not 0 < self.entry.value.length <= self.max_message_bytes:
            return False
        if self.shaped.mapping and self.read_by_shape():
            self.misses = 0
            return True
        self.columns.truncate(before)
        self.misses = min(self.misses + 1, PATIENCE)
        return self.read_by_tree()

    cdef inline bint read_by_shape(self) noexcept nogil:
        cdef const char* at = self.entry.value.start
        cdef bint is_list = self.is_shape_an_item and at[0] == c"["
        while True:
            at = self.shape.match(past_space(at + is_list))
            if not (at and self.add_trade(&self.shaped)):
                return False
            at = past_space(at)
            if not (is_list and at[0] == c","):
                break
        if is_list and at[0] != c"]":
            return False
        return past_space(at + is_list) == self.entry.value.start + self.entry.value.length

    cdef bint read_by_tree(self) noexcept nogil:
        """The first search that yields a trade is the only one that is read."""
        cdef Py_ssize_t before = self.columns.count, outcomes = 1, found = 0, count, row
        cdef int first, last_searched = 0
        self.message = self.parser.parse(self.entry.value)
        if not self.message or self.message.kind < ARRAY:
            return False
        for first in range(self.mappings.count):
            if self.mappings.each[first].starts_search and self.columns.count == before:
                count, last_searched = self.search(&self.mappings.each[first]), first
                if count < 0:
                    return False
                outcomes, found = max(outcomes, count), found + count
                for row in range(count):
                    if not self.offer((<Found*>self.found.data)[row].node, first):
                        return False
        self.columns.skipped += outcomes - (self.columns.count - before)
        if self.columns.count > before and self.misses == PATIENCE:
            self.misses = 0
            if last_searched == 0 and self.is_trade_an_item():
                self.learn_shape(self.trade.node, True)
            elif found == 1:
                self.learn_shape(self.message, False)
        return True

    cdef bint is_trade_an_item(self) noexcept nogil:
        """Whether its like would be read the same way alone, or anywhere in a list of them."""
        cdef Mapping* mapping = &self.mappings.each[0]
        if self.mappings.reads_message or mapping.sort_by.origin != UNSET:
            return False
        cdef bint is_walk = mapping.route.length == 1 and mapping.route.steps[0].key == WALK
        return is_walk and self.trade.node.kind == OBJECT

    cdef void learn_shape(self, Node* node, bint is_item) noexcept nogil:
        """Where each test that was tried has the same verdict, the same mapping applies."""
        cdef Mapping* mapping
        cdef Node* value
        cdef int field
        self.shaped.mapping, self.is_shape_an_item = NULL, is_item
        if self.mappings.reads_record or not self.shape.learn(node.text):
            return
        for mapping in self.mappings.each[:self.trade.mapping - self.mappings.each + 1]:
            if not (
                self.require_same_verdicts(&mapping.message_tests)
                and self.require_same_verdicts(&mapping.trade_tests)
                and self.require_same_verdicts(&mapping.amendment_tests)
            ):
                return
        for field in range(FIELD_COUNT):
            value = self.shape.value_for(self.trade.fields[field])
            if not value and self.trade.fields[field].kind != NOTHING:
                return
            self.shaped.fields[field] = value if value else &ABSENT
        self.shaped.mapping, self.shaped.may_use_key = self.trade.mapping, self.trade.may_use_key

    cdef bint require_same_verdicts(self, Tests* tests) noexcept nogil:
        cdef Test* test
        for test in tests.each[:tests.count]:
            if not self.shape.require_same_verdict(test, self.follow(self.trade.node, &test.path)):
                return False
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
        for number in range(first, self.mappings.count):
            mapping = &self.mappings.each[number]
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

    cdef bint read_trade(self, Node* node, Mapping* mapping) noexcept nogil:
        cdef Node** fields = self.trade.fields
        cdef Node* other_price = self.follow(node, &mapping.other_price)
        cdef int place
        cdef int8_t side = 0
        self.trade.mapping, self.trade.node = mapping, node
        self.trade.may_use_key = not (mapping.is_named or node.keys & mapping.naming_keys)
        fields[NAME] = self.follow(node, &mapping.instrument)
        fields[TIME] = self.follow(node, &mapping.timestamp)
        fields[PRICE] = self.follow(node, &mapping.price)
        if fields[PRICE].kind == NOTHING:
            fields[PRICE] = other_price
        elif other_price.kind != NOTHING:
            return False
        fields[SIZE] = self.follow(node, &mapping.exact_size)
        if fields[SIZE].kind == NOTHING:
            fields[SIZE] = self.follow(node, &mapping.size)
        fields[SIDE] = self.follow(node, &mapping.side_tests.each[0].path)
        if fields[SIDE].kind == NOTHING and not mapping.is_size_signed:
            if not read_side(&ABSENT, &mapping.side_tests, &side) or side:
                return False
        for place in range(TRADE_ID, FIELD_COUNT):
            fields[place] = &ABSENT
        if self.needs_ids:
            fields[TRADE_ID] = self.follow(node, &mapping.trade_id)
            for place in range(MAX_SCOPES):
                fields[FIRST_SCOPE + place] = self.follow(node, &mapping.id_scopes[place])
        return self.add_trade(&self.trade)

    cdef bint add_trade(self, Trade* trade) noexcept nogil:
        cdef Mapping* mapping = trade.mapping
        cdef Node** fields = trade.fields
        cdef double price, size = 0
        cdef int64_t time_ns
        cdef int8_t side = 0
        if not read_decimal(fields[PRICE], &price):
            return False
        if not read_time(fields[TIME], mapping.unit_ns, &time_ns):
            return False
        if fields[SIZE].kind != NOTHING and not read_decimal(fields[SIZE], &size):
            return False
        if mapping.is_size_signed:
            side, size = (size > 0) - (size < 0), abs(size)
        elif size < 0:
            return False
        elif fields[SIDE].kind != NOTHING:
            if not read_side(fields[SIDE], &mapping.side_tests, &side):
                return False
        if not self.add_name(trade) or (self.needs_ids and not self.add_id(fields)):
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

    cdef inline bint add_name(self, Trade* trade) noexcept nogil:
        cdef Node* name = trade.fields[NAME]
        if name.kind == NOTHING and trade.may_use_key:
            name = self.key()
        if name.kind != STRING and not (name.kind == INTEGER and trade.mapping.is_named):
            return False
        if not 0 < name.text.length <= self.max_name_bytes - self.prefix.length:
            return False
        if self.prefix.length:
            self.columns.names.letters.add_text(self.prefix)
        self.columns.names.letters.add_text(name.text)
        self.columns.names.end_row()
        return not (self.columns.names.letters.has_failed or self.columns.names.ends.has_failed)

    cdef bint add_id(self, Node** fields) noexcept nogil:
        cdef Node* trade_id = fields[TRADE_ID]
        cdef Node* scope
        cdef int place
        if not self.is_id(trade_id):
            return False
        for place in range(MAX_SCOPES):
            scope = fields[FIRST_SCOPE + place]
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
