# Prices and times in their plainest spellings. False leaves a value to the Python decoder.

from libc.stdint cimport INT64_MAX, int64_t, uint64_t

cdef enum:
    MAX_DIGITS = 19  # that 64 bits hold
    NS_PER_SECOND = 1000000000

cdef uint64_t[MAX_DIGITS] TENS
TENS[:] = [int("1" + "0" * power) for power in range(MAX_DIGITS)]
cdef int[12] MONTH_DAYS = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
cdef int[12] DAYS_BEFORE = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334]


cdef inline bint is_scalar(Node* node) noexcept nogil:
    return node.kind in (INTEGER, STRING, FRACTION) and node.text.length > 0


cdef inline const char* read_digits(const char* at, uint64_t* number) noexcept nogil:
    """Appends them to the number, which over 19 in all overflow. Gives the place after them."""
    cdef uint64_t word
    cdef int count = digit_count(word_at(at))
    while count:
        # Neighbours are joined into numbers of two digits, then of four, then of eight.
        word = (word_at(at) << 8 * (WORD - count)) & 0x0F * ONES
        word = (10 * word + (word >> 8)) & 0x00FF00FF00FF00FFULL
        word = (100 * word + (word >> 16)) & 0x0000FFFF0000FFFFULL
        word = (10000 * word + (word >> 32)) & 0xFFFFFFFFULL
        number[0] = number[0] * TENS[count] + word
        if count < WORD:
            return at + count
        at += WORD
        count = digit_count(word_at(at))
    return at


cdef inline bint read_decimal(Node* node, double* number) noexcept nogil:
    """Up to 15 digits over an exact power of ten is the correctly rounded double."""
    if not is_scalar(node):
        return False
    cdef bint is_negative = node.text.start[0] == c"-"
    cdef const char* start = node.text.start + is_negative
    cdef uint64_t digits = 0
    cdef const char* point = read_digits(start, &digits)
    cdef const char* end = read_digits(point + 1, &digits) if point[0] == c"." else point
    if point == start or end == point + 1 or end != node.text.start + node.text.length:
        return False
    if end - start - (end > point) > MAX_DIGITS or digits >= TENS[15]:
        return False
    number[0] = <int64_t>digits / <double><int64_t>TENS[end - point - 1 if end > point else 0]
    if is_negative:
        number[0] = -number[0]
    return digits > 0 or not is_negative


cdef inline const char* read_billionths(
    const char* at, const char* end, int64_t* billionths
) noexcept nogil:
    """Of the fraction that starts here, if one does. Gives the place after it."""
    cdef int64_t worth = NS_PER_SECOND
    billionths[0] = 0
    if end - at < 2 or at[0] != c"." or not is_digit(at[1]):
        return at
    at += 1
    while at < end and is_digit(at[0]):
        worth //= 10
        billionths[0] += worth * (at[0] - c"0")
        at += 1
    return at


cdef inline bint read_epoch(Text text, int64_t unit_ns, int64_t* time_ns) noexcept nogil:
    """Without a unit, the magnitude tells it."""
    cdef const char* end = text.start + text.length
    cdef uint64_t whole = 0
    cdef int64_t billionths
    cdef const char* at = read_digits(text.start, &whole)
    if not 0 < at - text.start <= MAX_DIGITS or read_billionths(at, end, &billionths) != end:
        return False
    if not unit_ns:
        unit_ns = (
            NS_PER_SECOND if whole < TENS[11]
            else 1000000 if whole < TENS[14]
            else 1000 if whole < TENS[17]
            else 1
        )
    if <double>whole * unit_ns > 0.999 * INT64_MAX:
        return False
    time_ns[0] = whole * unit_ns + billionths * unit_ns // NS_PER_SECOND
    return True


cdef inline int two_digits(const char* at, int most) noexcept nogil:
    """-1 if they are none, or more than `most`."""
    cdef int number = 10 * (at[0] - c"0") + at[1] - c"0"
    return number if is_digit(at[0]) and is_digit(at[1]) and number <= most else -1


cdef bint read_rfc_3339(Text text, int64_t* time_ns) noexcept nogil:
    """2026-03-02T14:30:00.5Z or 2026-03-02 14:30:00+01:00, in the years 2000 to 2099."""
    cdef const char* at = text.start
    cdef const char* end = at + text.length
    if text.length < 20 or two_digits(at, 20) != 20 or at[10] not in b"Tt ":
        return False
    if at[4] != c"-" or at[7] != c"-" or at[13] != c":" or at[16] != c":":
        return False
    cdef int year = two_digits(at + 2, 99), month = two_digits(at + 5, 12)
    cdef int day = two_digits(at + 8, 31), hour = two_digits(at + 11, 23)
    cdef int minute = two_digits(at + 14, 59), second = two_digits(at + 17, 59)
    if min(year, month - 1, day - 1, hour, minute, second) < 0:
        return False
    cdef bint is_leap = year % 4 == 0
    if day > MONTH_DAYS[month - 1] + (is_leap and month == 2):
        return False
    cdef int64_t billionths, days = 10957 + 365 * year + (year + 3) // 4  # 10957: up to 2000
    days += DAYS_BEFORE[month - 1] + (is_leap and month > 2) + day - 1
    cdef int64_t minutes = (days * 24 + hour) * 60 + minute
    at = read_billionths(at + 19, end, &billionths)
    if end - at == 6 and at[0] in b"+-" and at[3] == c":":
        hour, minute = two_digits(at + 1, 23), two_digits(at + 4, 59)
        if min(hour, minute) < 0:
            return False
        minutes += (60 * hour + minute) * (1 if at[0] == c"-" else -1)
    elif end - at != 1 or at[0] not in b"Zz":
        return False
    time_ns[0] = (minutes * 60 + second) * NS_PER_SECOND + billionths
    return True


cdef inline bint read_time(Node* node, int64_t unit_ns, int64_t* time_ns) noexcept nogil:
    return is_scalar(node) and (
        read_epoch(node.text, unit_ns, time_ns) or read_rfc_3339(node.text, time_ns)
    )
