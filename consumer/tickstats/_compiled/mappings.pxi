# The mappings as the scanner follows them, built from the plan that _decode/runs.py makes.

cimport cython
from libc.stdint cimport int8_t, int64_t, uint64_t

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


cdef dict ORIGINS = {
    "TRADE": TRADE, "MESSAGE": MESSAGE, "RECORD_KEY": RECORD_KEY, "RECORD_TIME": RECORD_TIME
}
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


cdef inline bint read_side(Node* node, Tests* tests, int8_t* side) noexcept nogil:
    if not tests.count:
        return True
    cdef Verdict bought = holds(&tests.each[0], node), sold = holds(&tests.each[1], node)
    side[0] = (bought == YES) - (sold == YES)
    return bought != UNSURE and sold != UNSURE


@cython.final
cdef class Mappings:
    """Raises OverflowError for those that it has no room for."""

    cdef Mapping[MAX_MAPPINGS] each
    cdef int count
    cdef bint reads_record, reads_message  # Some path starts there, and not at a trade.
    cdef Parser parser  # which is told of every key
    cdef list texts  # keeps the tests' bytes alive

    def __cinit__(self, mappings, Parser parser):
        self.parser, self.texts, self.count = parser, [], counted(mappings, MAX_MAPPINGS)
        for place, given in enumerate(mappings):
            self.set_mapping(&self.each[place], given)

    cdef int set_mapping(self, Mapping* mapping, given) except -1:
        mapping.starts_search, mapping.unit_ns = given.starts_search, given.unit_ns
        mapping.is_named, mapping.is_size_signed = not given.naming_keys, given.is_size_signed
        for name in given.naming_keys:
            mapping.naming_keys |= <uint64_t>1 << self.parser.want(name)
        self.set_path(&mapping.route, given.route, is_route=True)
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

    cdef int set_path(self, Path* path, given, bint is_route=False) except -1:
        if given is not None:
            origin, steps = given
            path.origin = ORIGINS[origin]
            self.reads_record |= path.origin >= RECORD_KEY
            self.reads_message |= path.origin == MESSAGE and not is_route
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


cdef int counted(items, int most) except -1:
    if len(items) > most:
        raise OverflowError(f"the scanner has room for {most}")
    return len(items)
