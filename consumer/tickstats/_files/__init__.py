"""Recorded ticks: the one reader, and what the file commands do with its rows.

    source -> delimited | tables | messages -> events -> recording -> summary | rolling | replay
    bytes     cells, as text                   values    batches

`columns` decides which column is which, `advice` what to suggest when that is in doubt, and
`amendments` applies cancels and corrections.

Polars is imported here and in `_query`, and nothing that the service needs imports either.
"""
