# Parses a subset of JSON: ASCII, with no escape, no exponent and no repeat of a wanted key.
#
#     {"a": [1, 2], "x": 3, "b": 4}       node    0       1      2  3  4
#     wanted keys: a, b                           object  a:     1  2  b: 4
#                                         after   5       4      3  4  5
#
# The text ends in a zero byte, which nothing here accepts, so no loop needs to know the end.

cimport cython
from libc.stdint cimport uint8_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport strncmp

cdef enum:
    MAX_KEYS = 64
    MAX_DEPTH = 16
    MAX_NODES = 131072
    MAX_NUMBER_BYTES = 36
    NO_KEY = -1

cpdef enum Kind:
    NOTHING  # null, or not there
    FALSE
    TRUE
    INTEGER
    STRING
    FRACTION
    ARRAY
    OBJECT


cdef struct Node:
    Kind kind
    int key  # the number of the key that it has in its object
    Node* after  # the node that follows it and all that it holds
    uint64_t keys  # of an object, a bit for each wanted key that it has
    Text text


cdef bint[256] IS_PLAIN
IS_PLAIN[:] = [32 <= byte < 127 and chr(byte) not in '"\\' for byte in range(256)]


cdef inline bint is_digit(char letter) noexcept nogil:
    return c"0" <= letter <= c"9"


cdef inline const char* past_space(const char* at) noexcept nogil:
    while <uint8_t>at[0] <= 32 and at[0] in b" \n\r\t":
        at += 1
    return at


cdef inline const char* past_digits(const char* at) noexcept nogil:
    while is_digit(at[0]):
        at += 1
    return at


cdef inline bint are_equal(Text one, Text other) noexcept nogil:
    cdef Py_ssize_t place
    if one.length != other.length:
        return False
    for place in range(one.length):
        if one.start[place] != other.start[place]:
            return False
    return True


# Each of these gives the place after what it has read, or NULL for what is not in the subset.

cdef inline const char* read_string(const char* at, Text* text) noexcept nogil:
    if at[0] != c'"':
        return NULL
    at += 1
    text.start = at
    while IS_PLAIN[<uint8_t>at[0]]:
        at += 1
    text.length = at - text.start
    return at + 1 if at[0] == c'"' else NULL


cdef inline const char* read_number(const char* at, Node* node) noexcept nogil:
    cdef const char* digits = at + (at[0] == c"-")
    cdef const char* end = past_digits(digits)
    if end == digits or (digits[0] == c"0" and end > digits + 1):
        return NULL
    # The text of an INTEGER is how Python prints it, which -0 is not.
    node.kind = FRACTION if digits[0] == c"0" and digits != at else INTEGER
    if end[0] == c".":
        if not is_digit(end[1]):
            return NULL
        node.kind, end = FRACTION, past_digits(end + 1)
    node.text = Text(at, end - at)
    return end if end - at <= MAX_NUMBER_BYTES else NULL


cdef inline const char* read_word(const char* at, Node* node) noexcept nogil:
    node.kind = TRUE if at[0] == c"t" else FALSE if at[0] == c"f" else NOTHING
    node.text = Text(at, 0)
    if strncmp(at, b"true", 4) and strncmp(at, b"false", 5) and strncmp(at, b"null", 4):
        return NULL
    return at + (5 if node.kind == FALSE else 4)


@cython.final
cdef class Parser:
    cdef Node* nodes
    cdef Node* unused
    cdef list names  # keeps the keys' bytes alive
    cdef Text[MAX_KEYS] keys
    # The keys that start with one byte form a chain.
    cdef int[256] first_key
    cdef int[MAX_KEYS] next_key

    def __cinit__(self):
        self.names = []
        self.first_key[:] = [NO_KEY] * 256
        self.nodes = <Node*>malloc(MAX_NODES * sizeof(Node))
        if not self.nodes:
            raise MemoryError

    def __dealloc__(self):
        free(self.nodes)

    cdef int want(self, bytes name) except -1:
        """Gives the key's number."""
        cdef int key = len(self.names)
        if name in self.names:
            return self.names.index(name)
        if key == MAX_KEYS:
            raise OverflowError("too many keys")
        self.names.append(name)
        self.keys[key] = Text(name, len(name))
        self.next_key[key] = self.first_key[<uint8_t>name[0]]
        self.first_key[<uint8_t>name[0]] = key
        return key

    cdef Node* parse(self, Text message) noexcept nogil:
        self.unused = self.nodes
        cdef const char* end = self.read_value(past_space(message.start), NO_KEY, 0)
        return self.nodes if end == message.start + message.length else NULL

    cdef inline const char* read_value(self, const char* at, int key, int depth) noexcept nogil:
        cdef Node* node = self.unused
        if node == self.nodes + MAX_NODES:
            return NULL
        self.unused += 1
        node.key, node.keys = key, 0
        if at[0] == c'"':
            node.kind = STRING
            at = read_string(at, &node.text)
        elif at[0] in b"{[":
            at = self.read_members(at, node, depth + 1) if depth < MAX_DEPTH else NULL
        elif at[0] in b"tfn":
            at = read_word(at, node)
        else:
            at = read_number(at, node)
        node.after = self.unused
        return past_space(at) if at else NULL

    cdef const char* read_members(self, const char* at, Node* node, int depth) noexcept nogil:
        node.kind = OBJECT if at[0] == c"{" else ARRAY
        cdef char closing = c"}" if node.kind == OBJECT else c"]"
        at = past_space(at + 1)
        if at[0] == closing:
            return at + 1
        while True:
            if node.kind == OBJECT:
                at = self.read_member(at, node, depth)
            else:
                at = self.read_value(at, NO_KEY, depth)
            if not at or at[0] != c",":
                return at + 1 if at and at[0] == closing else NULL
            at = past_space(at + 1)

    cdef inline const char* read_member(self, const char* at, Node* of, int depth) noexcept nogil:
        cdef Text name
        cdef Node* member = self.unused
        at = read_string(at, &name)
        if not at or past_space(at)[0] != c":":
            return NULL
        cdef int key = self.first_key[<uint8_t>name.start[0]]
        while key != NO_KEY and not are_equal(self.keys[key], name):
            key = self.next_key[key]
        at = self.read_value(past_space(past_space(at) + 1), key, depth)
        if key == NO_KEY:
            self.unused = member
        elif of.keys >> key & 1:
            return NULL
        else:
            of.keys |= <uint64_t>1 << key
        return at
