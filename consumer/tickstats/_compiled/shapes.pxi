# Most messages of a feed differ only in their values. A shape is the text of one that was parsed,
# with a hole for each value, and reads the next without building its tree.
#
#     {"type":"match","price":12.5,"size":null}
#     {"type":_______,"price":____,"size":null}     A hole takes any scalar but null.

cimport cython
from libc.string cimport memcpy

cdef enum:
    MAX_HOLES = 48
    MAX_CHECKS = 32
    MAX_SHAPE_BYTES = 1024


cdef struct Hole:
    Text before  # what lies between the last hole and this one
    Node value  # in the text that was learnt or matched last


cdef struct Check:
    Test* test
    Node* value
    Verdict verdict  # which it had in the text that was learnt


cdef inline const char* past_literal(const char* at, Text literal) noexcept nogil:
    """NULL if it is not there. A literal has no zero byte, so this stops at the text's end."""
    cdef const char* expected = literal.start
    cdef Py_ssize_t left = literal.length
    while left >= WORD:
        if word_at(at) != word_at(expected):
            return NULL
        at, expected, left = at + WORD, expected + WORD, left - WORD
    if (word_at(at) ^ word_at(expected)) & ((1ULL << 8 * left) - 1):
        return NULL
    return at + left


@cython.final
cdef class Shape:
    cdef char[MAX_SHAPE_BYTES + WORD] letters
    cdef Hole[MAX_HOLES] holes
    cdef Check[MAX_CHECKS] checks
    cdef int hole_count, check_count
    cdef Text ending

    cdef bint learn(self, Text parsed) noexcept nogil:
        """False if it is too large."""
        cdef Py_ssize_t done = 0, literal = 0
        cdef const char* end
        cdef Node node = ABSENT
        if parsed.length > MAX_SHAPE_BYTES:
            return False
        memcpy(self.letters, parsed.start, parsed.length)
        self.hole_count = self.check_count = 0
        while done < parsed.length:
            end = read_scalar(parsed.start + done, &node)
            if end and node.kind != NOTHING and past_space(end)[0] != c":":
                if self.hole_count == MAX_HOLES:
                    return False
                self.holes[self.hole_count].before = Text(&self.letters[literal], done - literal)
                self.holes[self.hole_count].value = node
                self.hole_count, literal = self.hole_count + 1, end - parsed.start
            done = end - parsed.start if end else done + 1
        self.ending = Text(&self.letters[literal], done - literal)
        return True

    cdef Node* value_for(self, Node* node) noexcept nogil:
        """`node` is of the tree that was just learnt. NULL if it is null, or holds others."""
        cdef Hole* hole
        for hole in self.holes[:self.hole_count if NOTHING < node.kind < ARRAY else 0]:
            if hole.value.text.start == node.text.start:
                return &hole.value
        return NULL

    cdef bint require_same_verdict(self, Test* test, Node* node) noexcept nogil:
        """Of the node and of all that it holds. False if that makes too many checks."""
        cdef Node* end = node.after
        cdef Node* value
        while end and node < end:
            value, node = self.value_for(node), node + 1
            if value:
                if self.check_count == MAX_CHECKS:
                    return False
                self.checks[self.check_count] = Check(test, value, is_listed(test, value))
                self.check_count += 1
        return True

    cdef inline const char* match(self, const char* at) noexcept nogil:
        """Fills the holes. Gives the place after the text, or NULL if that has another shape."""
        cdef Hole* hole
        cdef Check* check
        for hole in self.holes[:self.hole_count]:
            at = past_literal(at, hole.before)
            at = read_scalar(at, &hole.value) if at else NULL
            if not at or hole.value.kind == NOTHING:
                return NULL
        for check in self.checks[:self.check_count]:
            if is_listed(check.test, check.value) != check.verdict:
                return NULL
        return past_literal(at, self.ending)
