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

cdef enum:
    MAX_KEYS = 64
    MAX_DEPTH = 16
    MAX_NODES = 131072
    MAX_NUMBER_BYTES = 36
    GUESSES = 16  # for each depth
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


cdef struct Guess:
    # How a member began last time, from its quote to its colon. Messages are much alike.
    uint64_t[2] words
    uint64_t[2] masks
    int length  # 0: no guess
    int key


cdef Node ABSENT = Node(NOTHING, NO_KEY, NULL, 0, Text(NULL, 0))

cdef extern from *:
    const uint64_t ONES "0x0101010101010101ULL"  # times a byte, it gives a word full of that byte


cdef inline int before_first(uint64_t marks) noexcept nogil:
    """How many bytes of a word precede the first whose top bit is set."""
    marks &= 0x80 * ONES
    return trailing_zeros(marks) >> 3 if marks else WORD


cdef inline int digit_count(uint64_t word) noexcept nogil:
    """At the word's start. A byte under "0" wraps around, and one over "9" reaches 0x80."""
    return before_first((word - c"0" * ONES) | (word + (0x7F - c"9") * ONES))


cdef inline const char* past_plain(const char* at) noexcept nogil:
    """Stops at a quote, a backslash, a control character and whatever is not ASCII."""
    cdef uint64_t word, quotes, backslashes
    cdef int count
    while True:
        word = word_at(at)
        quotes, backslashes = (word ^ c'"' * ONES) - ONES, (word ^ 0x5C * ONES) - ONES
        count = before_first(quotes | backslashes | (word - c" " * ONES) | word)
        if count < WORD:
            return at + count
        at += WORD


cdef inline bint is_digit(char letter) noexcept nogil:
    return c"0" <= letter <= c"9"


cdef inline const char* past_space(const char* at) noexcept nogil:
    while <uint8_t>at[0] <= 32 and at[0] in b" \n\r\t":
        at += 1
    return at


cdef inline const char* past_digits(const char* at) noexcept nogil:
    cdef int count = WORD
    while count == WORD:
        count = digit_count(word_at(at))
        at += count
    return at


# Each of these gives the place after what it has read, or NULL for what is not in the subset.

cdef inline const char* read_string(const char* at, Text* text) noexcept nogil:
    if at[0] != c'"':
        return NULL
    text.start = at + 1
    at = past_plain(at + 1)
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
    if node.kind == FALSE:
        return at + 5 if head_of(at, 5) == head_of(b"false...", 5) else NULL
    cdef const char* word = b"true...." if node.kind == TRUE else b"null...."
    return at + 4 if head_of(at, 4) == head_of(word, 4) else NULL


cdef inline const char* read_scalar(const char* at, Node* node) noexcept nogil:
    if at[0] == c'"':
        node.kind = STRING
        return read_string(at, &node.text)
    return read_word(at, node) if at[0] in b"tfn" else read_number(at, node)


@cython.final
cdef class Parser:
    cdef Node* nodes
    cdef Node* unused
    cdef list names  # keeps the keys' bytes alive
    cdef Text[MAX_KEYS] keys
    # The keys that start with one byte form a chain.
    cdef int[256] first_key
    cdef int[MAX_KEYS] next_key
    cdef Guess[MAX_DEPTH + 1][GUESSES] guesses  # by depth, and by place in the object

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
        if padded(name) in self.names:
            return self.names.index(padded(name))
        if key == MAX_KEYS:
            raise OverflowError("too many keys")
        self.names.append(padded(name))
        self.keys[key] = Text(<bytes>self.names[key], len(name))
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
        if at[0] in b"{[":
            node.text.start = at
            at = self.read_members(at, node, depth + 1) if depth < MAX_DEPTH else NULL
            node.text.length = at - node.text.start if at else 0
        else:
            at = read_scalar(at, node)
        node.after = self.unused
        return past_space(at) if at else NULL

    cdef const char* read_members(self, const char* at, Node* node, int depth) noexcept nogil:
        node.kind = OBJECT if at[0] == c"{" else ARRAY
        cdef char closing = c"}" if node.kind == OBJECT else c"]"
        cdef unsigned int count = 0
        at = past_space(at + 1)
        if at[0] == closing:
            return at + 1
        while True:
            if node.kind == OBJECT:
                at = self.read_member(at, node, depth, &self.guesses[depth][count % GUESSES])
                count += 1
            else:
                at = self.read_value(at, NO_KEY, depth)
            if not at or at[0] != c",":
                return at + 1 if at and at[0] == closing else NULL
            at = past_space(at + 1)

    cdef const char* read_key(self, const char* at, Guess* guess) noexcept nogil:
        cdef Text name
        cdef const char* end = read_string(at, &name)
        if not end or past_space(end)[0] != c":":
            return NULL
        end = past_space(end) + 1
        guess.key = self.first_key[<uint8_t>name.start[0]]
        while guess.key != NO_KEY and not are_equal(self.keys[guess.key], name):
            guess.key = self.next_key[guess.key]
        guess.length = end - at if end - at <= 2 * WORD else 0
        guess.masks[0], guess.masks[1] = mask_of(end - at), mask_of(max(end - at - WORD, 0))
        guess.words[0], guess.words[1] = word_at(at), word_at(at + WORD)
        return end

    cdef inline const char* read_member(
        self, const char* at, Node* of, int depth, Guess* guess
    ) noexcept nogil:
        cdef Node* member = self.unused
        cdef uint64_t differences = (word_at(at) ^ guess.words[0]) & guess.masks[0]
        differences |= (word_at(at + WORD) ^ guess.words[1]) & guess.masks[1]
        if guess.length and not differences:
            at += guess.length
        else:
            at = self.read_key(at, guess)
            if not at:
                return NULL
        cdef int key = guess.key
        at = self.read_value(past_space(at), key, depth)
        if key == NO_KEY:
            self.unused = member
        elif of.keys >> key & 1:
            return NULL
        else:
            of.keys |= <uint64_t>1 << key
        return at
