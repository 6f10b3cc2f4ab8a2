"""Failures that are the user's to mend."""


class TickstatsError(Exception):
    """Its message names the cause, so commands print it without a traceback and exit with 1."""
