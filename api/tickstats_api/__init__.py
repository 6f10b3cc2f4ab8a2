"""The HTTP API and dashboard of tickstats. Its modules are internal."""
