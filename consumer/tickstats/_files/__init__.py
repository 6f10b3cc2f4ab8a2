"""Recorded ticks: the one reader, and what the file commands do with its rows.

    source -> delimited | json_lines | parquet -> recording -> summary | windows | replay
    bytes     cells, as text                      events

Polars is imported here and nowhere else, and nothing that the service needs imports this package.
"""
