# Merges ticks into summaries in one pass. _engine/summaries.py is the reference, with the layout.

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS,
    PyBUF_WRITABLE,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from libc.math cimport fabs, rint
from libc.stdint cimport int8_t, int32_t, int64_t

import numpy as np

cdef enum:
    COUNT, SCALED, RESIDUAL, MIN, MAX
    REFERENCE, DEVIATION, SQUARES, FIRST_MS, OPEN, LAST_MS, LAST
    VOLUME, NOTIONAL, BUY_VOLUME, SELL_VOLUME
    FULL_HEIGHT

cdef double SCALE = 10000
# Adding this and taking it away rounds a number of under half its size as rint does, but faster.
cdef double ROUNDER = 1.5 * 2.0**52


cdef void* start_of_array(array, dtype, Py_ssize_t count, int flags=0) except? NULL:
    """Valid for as long as the caller holds the array. NULL for None."""
    cdef Py_buffer view
    if array is None:
        return NULL
    if array.dtype != dtype or array.size != count:
        raise ValueError(f"expected {count} of {dtype}")
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | flags)
    cdef void* start = view.buf
    PyBuffer_Release(&view)
    return start


cdef void add_as_one(
    double* into, int64_t* targets, double* addends, double* before, Py_ssize_t count
) noexcept:
    """Adding up the newcomers first keeps the rounding error from growing with the tick rate."""
    cdef Py_ssize_t row
    for row in range(count):
        before[row] = into[targets[row]]
    for row in range(count):
        into[targets[row]] = 0
    for row in range(count):
        into[targets[row]] += addends[row]
    for row in range(count):
        before[row] += into[targets[row]]
    for row in range(count):
        into[targets[row]] = before[row]


def assign_places(place_of, int32_t count, keys):
    """As `Places.assign` in _engine/table.py. Gives the places, and the keys that were new."""
    cdef Py_ssize_t row, end = len(place_of), length = len(keys), new_count = 0
    held = np.ascontiguousarray(keys, np.int64)
    places, newcomers = np.empty(length, np.int64), np.empty(length, np.int64)
    cdef int32_t* index = <int32_t*>start_of_array(place_of, np.int32, end, PyBUF_WRITABLE)
    cdef int64_t* key = <int64_t*>start_of_array(held, np.int64, length)
    cdef int64_t* place = <int64_t*>start_of_array(places, np.int64, length)
    cdef int64_t* newcomer = <int64_t*>start_of_array(newcomers, np.int64, length)
    cdef bint is_new
    for row in range(length):
        if not 0 <= key[row] < end:
            raise IndexError(key[row])
        # Without a branch, which would often be guessed wrong.
        is_new, newcomer[new_count] = not index[key[row]], key[row]
        new_count += is_new
        index[key[row]] += is_new * (count + new_count)
        place[row] = index[key[row]]
    return places, newcomers[:new_count]


def merge_ticks(into, places, ticks):
    """As `merge(into, places, of_ticks(ticks))`, for totals or for full summaries."""
    cdef Py_ssize_t height, width, row, count = len(places)
    height, width = into.shape
    held = [
        None if column is None else np.ascontiguousarray(column)
        for column in (places, ticks.timestamps_ms, ticks.prices, ticks.sizes, ticks.sides)
    ]
    cdef double* table = <double*>start_of_array(into, np.float64, height * width, PyBUF_WRITABLE)
    cdef int64_t* targets = <int64_t*>start_of_array(held[0], np.int64, count)
    cdef int64_t* times_ms = <int64_t*>start_of_array(held[1], np.int64, count)
    cdef double* prices = <double*>start_of_array(held[2], np.float64, count)
    cdef double* sizes = <double*>start_of_array(held[3], np.float64, count)
    cdef int8_t* sides = <int8_t*>start_of_array(held[4], np.int8, count)
    scratch = np.empty(3 * count)
    cdef double* scaled = <double*>start_of_array(scratch, np.float64, 3 * count, PyBUF_WRITABLE)
    cdef double* residuals = scaled + count
    cdef double* cell
    cdef double price, whole, added = 0, largest = 0
    cdef bint has_residual = False
    for row in range(count):
        if not 0 <= targets[row] < width or height < REFERENCE:
            raise IndexError(targets[row])
        whole = prices[row] * SCALE
        scaled[row] = whole + ROUNDER - ROUNDER if fabs(whole) < ROUNDER / 4 else rint(whole)
        residuals[row] = prices[row] - scaled[row] / SCALE
        has_residual |= residuals[row] != 0
        added += fabs(scaled[row])
        largest = max(largest, fabs(table[SCALED * width + targets[row]]))
    cdef bint is_exact = largest + added < 2.0**52  # in any order, as they are whole numbers
    if not is_exact:
        add_as_one(table + SCALED * width, targets, scaled, residuals + count, count)
    if has_residual:
        add_as_one(table + RESIDUAL * width, targets, residuals, residuals + count, count)
    for row in range(count):
        cell, price = table + targets[row], prices[row]
        if is_exact:
            cell[SCALED * width] += scaled[row]
        cell[MIN * width] = min(price, cell[MIN * width])
        cell[MAX * width] = max(price, cell[MAX * width])
        if height >= FULL_HEIGHT:
            merge_course(cell, width, price, times_ms[row])
            if sizes:
                cell[VOLUME * width] += sizes[row]
                cell[NOTIONAL * width] += price * sizes[row]
                if sides and sides[row]:
                    cell[(BUY_VOLUME if sides[row] > 0 else SELL_VOLUME) * width] += sizes[row]
        cell[COUNT * width] += 1


cdef inline void merge_course(double* cell, Py_ssize_t width, double price, double ms) noexcept:
    """The deviations, the open and the last."""
    if cell[COUNT * width] == 0:
        cell[REFERENCE * width] = price
    cdef double shift = price - cell[REFERENCE * width]
    cell[DEVIATION * width] += shift
    cell[SQUARES * width] += shift * shift
    if ms < cell[FIRST_MS * width]:
        cell[FIRST_MS * width], cell[OPEN * width] = ms, price
    if ms >= cell[LAST_MS * width]:
        cell[LAST_MS * width], cell[LAST * width] = ms, price
