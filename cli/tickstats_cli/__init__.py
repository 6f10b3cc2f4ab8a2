"""The `tickstats` command. Its modules are internal."""
