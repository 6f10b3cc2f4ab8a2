"""`tickstats query`: the service's figures, with no service running.

    file | topic   ->   tape   ->   rows
    the ticks that      in order    figures, bars
    count               of time     or ticks

A source settles duplicates, cancels and resets first, since its last record may void its first.
"""
