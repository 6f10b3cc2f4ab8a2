"""Waiting on a condition, in place of sleeping for a guess."""

import time

POLL_INTERVAL_S = 0.02


def wait_until(condition, timeout=30.0, *, explain=None, interval=POLL_INTERVAL_S):
    """Return the first truthy result of `condition()`.

    After `timeout` seconds, raise TimeoutError with the text that `explain()` gives.
    """
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            code = getattr(condition, "__code__", None)
            what = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(condition)
            detail = f"\n{explain()}" if explain else ""
            raise TimeoutError(f"the condition at {what} was not met in {timeout:g} s{detail}")
        time.sleep(interval)
    return result
