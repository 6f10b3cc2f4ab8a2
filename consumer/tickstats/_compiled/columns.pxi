# What the scanner has found in a run, and how that becomes arrays.

cimport cython
from libc.stdint cimport int8_t, int64_t

import numpy as np


cdef struct Row:
    double price
    double size
    int64_t time_ms
    int64_t place
    int8_t side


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
