"""The names that people give to columns."""

import re
from collections.abc import Sequence

from tickstats._decode.times import TimeUnit

# Best first. Names that share a line are equally good, so a file with two of them is ambiguous.
_USUAL_NAMES = {
    "instrument": (
        "instrument symbol ticker sym productid tickersymbol symbolname instrumentname",
        "pair ric stock security contract symroot",
        "instrumentid symbolid securityid isin product",
        "id",
    ),
    "timestamp": (
        "timestamp datetime",
        "ts tradetime transacttime tsevent",
        "time timem",
        "eventtime epoch unix unixtime unixtimestamp gmttime localtime t",
    ),
    "date": ("date", "tradedate day"),
    "amount": (
        "price",
        "tradeprice px",
        "last lastprice lastpx ltp",
        "close closelast closeprice",
        "value val",
        "amount",
    ),
    "size": ("size quantity qty", "tradesize lastsize lastqty shares", "volume vol", "amount"),
}
_RANKS = {
    role: {name: rank for rank, names in enumerate(lines) for name in names.split()}
    for role, lines in _USUAL_NAMES.items()
}
_UNITS: dict[str, TimeUnit] = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "s"),
    **dict.fromkeys(("ms", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "micros", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), "ns"),
}
_QUALIFIERS = {*_UNITS, "utc", "gmt", "usd", "eur", "gbp"}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _plain(name: str) -> str:
    """`<LAST>`, `Last (USD)` and `last_usd` are all `last`."""
    words = _words(re.sub(r"(?<=.)[(\[].*", "", name))
    return "".join(words[:-1] if len(words) > 1 and words[-1] in _QUALIFIERS else words)


def best_named(role: str, header: Sequence[str]) -> list[int]:
    """The positions of the columns with the best name for the role."""
    ranks = [_RANKS[role].get(_plain(name)) for name in header]
    best = min((rank for rank in ranks if rank is not None), default=-1)
    return [position for position, rank in enumerate(ranks) if rank == best]


def is_usual(name: str) -> bool:
    return any(_plain(name) in ranks for ranks in _RANKS.values())


def matching(typed: str, header: Sequence[str]) -> list[int]:
    """The positions of the columns that the user means: exactly so named, or else nearly."""
    exact = [position for position, name in enumerate(header) if name == typed]
    wanted = "".join(_words(typed))
    return exact or [
        position for position, name in enumerate(header) if "".join(_words(name)) == wanted != ""
    ]


def unit_in(name: str) -> TimeUnit | None:
    """The unit that a name such as `time_ms` or `Time (s)` states."""
    words = _words(name)
    return _UNITS.get(words[-1]) if len(words) > 1 else None
