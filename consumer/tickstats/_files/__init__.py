"""Recorded ticks: the one reader, and what the file commands do with its rows.

    source -> delimited | tables | messages -> events -> recording -> summary | rolling | replay
    bytes     cells, as text                   values    batches

`columns` decides which column is which. `sample` looks into the first messages, and `advice` finds
the flags that read them. `amendments` applies cancels and corrections.

Polars is imported here, in `_query` and in `_check`. The service imports none of them.
"""
