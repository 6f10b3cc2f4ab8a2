# cython: language_level=3, cdivision=True, auto_pickle=False, binding=False
"""One extension in several files, as each extension of its own would add seconds to a build."""

include "texts.pxi"
include "runs.pxi"
include "tokens.pxi"
include "values.pxi"
include "mappings.pxi"
include "shapes.pxi"
include "columns.pxi"
include "scanner.pxi"
include "tables.pxi"
include "fold.pxi"

cdef extern from *:
    const char* TICKSTATS_SOURCE_DIGEST

SOURCE_DIGEST = TICKSTATS_SOURCE_DIGEST.decode()
