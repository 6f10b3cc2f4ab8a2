"""The compiled lane's extension, if it is built, up to date and wanted. It holds no policy."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from tickstats._compiled.digest import source_digest
from tickstats._errors import TickstatsError

VARIABLE = "TICKSTATS_COMPILED"
_REINSTALL = "install tickstats again where there are a C compiler and Python's headers"


def _why_unusable() -> str:
    if os.environ.get(VARIABLE) == "0":
        return f"{VARIABLE}=0 turns the compiled lane off"
    try:
        built = import_module(f"{__name__}.extension")
    except ModuleNotFoundError:
        return f"the compiled lane was not built: {_REINSTALL}"
    except ImportError as error:
        return f"the compiled lane does not load ({error}): {_REINSTALL}"
    if source_digest() != built.SOURCE_DIGEST:
        return f"the compiled lane is older than its source: run `make compile`, or {_REINSTALL}"
    return ""


WHY_UNUSABLE = _why_unusable()
IS_USABLE = not WHY_UNUSABLE
if TYPE_CHECKING:
    from tickstats._compiled import extension as extension


def insist(problem: str) -> None:
    """Raises if the user wants the compiled lane, and `problem` says why it cannot be had."""
    wish = os.environ.get(VARIABLE, "")
    if wish not in ("", "0", "1"):
        raise TickstatsError(f"{VARIABLE} must be 0 or 1, not {wish[:40]!r}")
    if wish == "1" and problem:
        raise TickstatsError(f"{VARIABLE}=1, but {problem}")
