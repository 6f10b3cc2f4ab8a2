"""Decides which column is the instrument, the time, the price and the size."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import islice

from tickstats._decode.times import TimeUnit
from tickstats._decode.values import show
from tickstats._errors import TickstatsError
from tickstats._files.numbers import MISSING
from tickstats._files.options import NO_COLUMN
from tickstats._files.times import CLOCK, DATE, ZONE

MAX_LISTED_COLUMNS = 20
_MAX_DATA_CHARS = 100  # no number or time is longer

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
    "trade_id": ("tradeid",),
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


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@lru_cache(1 << 13)
def _plain(name: str) -> str:
    """`<LAST>`, `Last (USD)` and `last_usd` are all `last`."""
    parts = words(re.sub(r"(?<=.)[(\[].*", "", name))
    return "".join(parts[:-1] if len(parts) > 1 and parts[-1] in _QUALIFIERS else parts)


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
    wanted = "".join(words(typed))
    return exact or [
        position for position, name in enumerate(header) if "".join(words(name)) == wanted != ""
    ]


def unit_in(name: str) -> TimeUnit | None:
    """The unit that a name such as `time_ms` or `Time (s)` states."""
    parts = words(name)
    return _UNITS.get(parts[-1]) if len(parts) > 1 else None


class Kind(Enum):
    EMPTY = auto()
    TEXT = auto()
    NUMBER = auto()
    EPOCH = auto()  # a number with the digits of a recent epoch time or of a compact date and time
    DATE = auto()  # with no time of day
    CLOCK = auto()  # with no date
    INSTANT = auto()


# Digits in threes. `100 200` may be two columns, so one plain space counts only before a fraction.
_GROUPED = r"\d{1,3}(([\u00a0\u202f'\u2019]\d{3})+([.,]\d+)?|( \d{3})+([.,]\d+| \d{3}))"
_GROUPED_EPOCH = r"[12]([ \u00a0\u202f'\u2019.,]\d{3}){3,6}([.,]\d+)?"
_UNSIGNED = rf"[$€£¥]?(\d[\d.,]*|[.,]\d+|{_GROUPED})(e[-+]?\d+)?(\s?[$€£¥])?"
_PATTERNS = {
    Kind.EPOCH: r"[12]\d{9}(\d{3}){0,3}([.,]\d+)?|(19|20)\d\d[01]\d[0-3]\d{5,}(\.\d+)?|"
    + _GROUPED_EPOCH,
    Kind.DATE: r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d|\d{1,4}\.\d\d?\.\d{1,4}",
    Kind.NUMBER: rf"[-+\u2212]?{_UNSIGNED}|\({_UNSIGNED}\)|{_UNSIGNED}-",
    Kind.CLOCK: rf"{CLOCK}{ZONE}",
}


@lru_cache(1 << 12)
def kind_of(cell: str) -> Kind:
    cell = cell.strip()
    if cell.lower() in MISSING:
        return Kind.EMPTY
    if len(cell) > _MAX_DATA_CHARS:
        return Kind.TEXT
    for kind, pattern in _PATTERNS.items():
        if re.fullmatch(pattern, cell, re.IGNORECASE):
            return kind
    if date := re.match(DATE, cell):
        if date.end() == len(cell):
            return Kind.DATE
        if re.match(r"[TD ,_-]+\d\d?:?\d\d", cell[date.end() :], re.IGNORECASE):
            return Kind.INSTANT
    return Kind.TEXT


def is_data(cell: str) -> bool:
    return kind_of(cell) not in (Kind.EMPTY, Kind.TEXT)


def usual_kind(cells: Iterable[str]) -> Kind:
    kinds = Counter(map(kind_of, islice(filter(None, cells), 200)))
    del kinds[Kind.EMPTY]
    return kinds.most_common(1)[0][0] if kinds else Kind.EMPTY


_WORDS = {"amount": "price", "timestamp": "time", "date": "date"}
_TIMES = (Kind.EPOCH, Kind.INSTANT, Kind.DATE)
_PRICE_WORDS = {"price", "px", "bid", "ask", "offer", "mid", "last", "close", "mark"}
_SIDES = {"buy", "sell", "bid", "ask", "b", "s", "true", "false"}
_HHMMSS = re.compile(r"([01]?\d|2[0-3])[0-5]\d[0-5]\d(\d{3})*([.,]|$)")
_CLOCK_DIGITS = re.compile(r"(\d{1,9}|\d{11,12}|\d{14,15})([.,]\d+)?")


class UnclearColumnError(TickstatsError):
    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"{problem}. {remedy}")
        self.problem, self.remedy = problem, remedy


class Roles:
    """By flag, else by name, else by content. Where two columns would do, it asks."""

    def __init__(
        self,
        header: Sequence[str] | None,
        rows: Sequence[Sequence[str]],
        fields: dict[str, str],
        with_size: bool,
    ) -> None:
        self.header = header or [""] * len(rows[0])
        self.cells = [[row[at] for row in rows] for at in range(len(self.header))]
        self._kinds = list(map(usual_kind, self.cells))
        self._fields = fields
        self._with_size = with_size
        self.positions: dict[str, int] = {}
        self.notes: list[str] = []
        self._take_typed()
        if header:
            self._take_named()
        else:
            self._take_by_content()
        if not with_size:
            self.positions.pop("size", None)

    @property
    def names(self) -> dict[str, str]:
        return {role: self._name(at) for role, at in self.positions.items()}

    def find(self, path: str) -> int:
        """The column that a flag names."""
        if path.isdecimal() and 1 <= int(path) <= len(self.header):
            return int(path) - 1
        found = matching(path, self.header)
        if len(found) != 1:
            problem = "several columns are called" if found else "there is no column"
            raise TickstatsError(
                f"{problem} {show(path)}. Give a name or a position from 1; {self._listing()}"
            )
        return found[0]

    def is_guessed(self, role: str) -> bool:
        return role in self.positions and role not in self._fields

    def flag(self, role: str, at: int) -> str:
        """The flag that gives a column that role."""
        name = self.header[at]
        is_usable = (
            name.isprintable() and not name.isdecimal() and matching(name, self.header) == [at]
        )
        return f"--field {shlex.quote(f'{role}={name if name and is_usable else at + 1}')}"

    def other_instruments(self) -> list[int]:
        texts = self._instrument_like(self._free(Kind.TEXT))
        return [at for at in texts if len(set(self.cells[at])) > 1]

    def other_prices(self) -> list[int]:
        return [
            at
            for at in self._free(Kind.NUMBER)
            if _PRICE_WORDS.intersection(words(self.header[at]))
            and not any(best_named("size", [word]) for word in words(self.header[at]))
            and re.search("[1-9]", "".join(self.cells[at]))
        ]

    def _take_typed(self) -> None:
        for role, path in self._fields.items():
            if path == NO_COLUMN and role not in ("timestamp", "amount"):
                continue
            if role == "timestamp" and "+" in path and path not in self.header:
                date, _, path = path.partition("+")
                self.positions["date"] = self.find(date)
            self.positions[role] = self.find(path)

    def _take_named(self) -> None:
        for role in ("amount", "timestamp", "instrument", "size"):
            if self._is_open(role):
                self._take(role, self._named(role))
        if self._is_open("trade_id") and len(ids := self._named("trade_id")) == 1:
            self._take("trade_id", ids)
        dates = self._named("date")
        if self._is_open("timestamp"):
            self._take("timestamp", dates or self._free(*_TIMES))
            if self._kind("timestamp") is Kind.DATE and (clocks := self._clocks_of_other_names()):
                self.positions["date"] = self.positions.pop("timestamp")
                self._take("timestamp", clocks)
        elif "date" not in self.positions and self._is_clock(self.positions["timestamp"]):
            self._take("date", dates or self._free(Kind.DATE))
        if self._is_open("amount") and not self._named("size"):
            self._take("amount", self._free(Kind.NUMBER))
        self._require("timestamp", "amount")
        if "instrument" not in self._fields:
            self._doubt_instrument()

    def _clocks_of_other_names(self) -> list[int]:
        """Times of day with colons, or else as digits just after the date."""
        after = self.positions["timestamp"] + 1
        is_digits = (
            after in self._free(Kind.NUMBER)
            and self._leaves_a_price()
            and not is_usual(self.header[after])
            and all(map(_HHMMSS.match, self.cells[after]))
        )
        return self._free(Kind.CLOCK) or [after] * is_digits

    def _leaves_a_price(self) -> bool:
        return "amount" in self.positions or len(self._free(Kind.NUMBER)) > 1

    def _doubt_instrument(self) -> None:
        if "instrument" not in self.positions and (varying := self.other_instruments()):
            self.notes.append(
                f"all rows are read as one instrument. If {self._name(varying[0])} tells"
                " instruments apart, name it with --field instrument=COLUMN"
            )

    def _take_by_content(self) -> None:
        if self._is_open("timestamp"):
            self._take_time_by_content()
        self._require("timestamp")
        time_at = self.positions["timestamp"]
        if self._is_open("amount"):
            numbers = [at for at in self._free(Kind.NUMBER) if not _is_padded(self.cells[at])]
            numbers = [at for at in numbers if at > time_at] or numbers
            # Price then quantity is the custom. Whole numbers first may as well be ids.
            is_customary = len(numbers) == 2 and (
                _has_fractions(self.cells[numbers[0]]) or not _has_fractions(self.cells[numbers[1]])
            )
            self._take("amount", numbers[:1] if is_customary else numbers)
            if is_customary and self._is_open("size"):
                self._take("size", numbers[1:])
        self._require("amount")
        if self._is_open("instrument"):
            before = [at for at in self._free(Kind.NUMBER) if at < self.positions["amount"]]
            # Ahead of the time even B or NA is a name, and not a side or a gap.
            leading = [
                at
                for at in self._free(Kind.TEXT, Kind.EMPTY)
                if at < time_at and any(self.cells[at])
            ]
            ids = leading or self._instrument_like(self._free(Kind.TEXT)) or before
            self._take("instrument", ids)
        if len(self.header) > 2 and set(self.positions) - {"date", *self._fields}:
            taken = sorted(self.positions.items(), key=lambda item: item[1])
            read = ", ".join(f"{at + 1} as {_WORDS.get(role, role)}" for role, at in taken)
            self.notes.append(f"no header, so reading column {read}; --field changes that")

    def _take_time_by_content(self) -> None:
        times = self._free(*_TIMES) or self._free(Kind.CLOCK)
        if not times:
            numbers = [at for at in self._free(Kind.NUMBER) if not _is_padded(self.cells[at])]
            times = numbers[:1] if len(numbers) + ("amount" in self.positions) == 2 else numbers
        self._take("timestamp", times)
        if self._kind("timestamp") is not Kind.DATE or (after := times[0] + 1) not in self._free(
            *Kind
        ):
            return
        if self._kinds[after] is Kind.CLOCK or (self._leaves_a_price() and self._is_clock(after)):
            self.positions.update(date=times[0], timestamp=after)

    def _is_open(self, role: str) -> bool:
        is_wanted = role != "size" or self._with_size
        return is_wanted and role not in self._fields and role not in self.positions

    def _named(self, role: str) -> list[int]:
        taken = self.positions.values()
        header = ["" if at in taken else name for at, name in enumerate(self.header)]
        return best_named(role, header)

    def _free(self, *kinds: Kind) -> list[int]:
        taken = self.positions.values()
        return [at for at, kind in enumerate(self._kinds) if kind in kinds and at not in taken]

    def _kind(self, role: str) -> Kind | None:
        return self._kinds[self.positions[role]] if role in self.positions else None

    def _is_clock(self, at: int) -> bool:
        fitting = sum(bool(_CLOCK_DIGITS.fullmatch(cell)) for cell in self.cells[at])
        is_digits = self._kinds[at] is Kind.NUMBER and 2 * fitting > len(self.cells[at])
        return is_digits or self._kinds[at] is Kind.CLOCK

    def _instrument_like(self, columns: list[int]) -> list[int]:
        return [at for at in columns if not {cell.lower() for cell in self.cells[at]} <= _SIDES]

    def _take(self, role: str, candidates: list[int]) -> None:
        if len(candidates) > 1:
            choices = " or ".join(map(self._name, candidates[:MAX_LISTED_COLUMNS]))
            raise self._ask(role, f"the {_WORDS.get(role, role)} could be {choices}")
        if candidates:
            self.positions[role] = candidates[0]

    def _require(self, *roles: str) -> None:
        for role in roles:
            if role not in self.positions:
                raise self._ask(role, f"no column looks like the {_WORDS[role]}")

    def _ask(self, role: str, problem: str) -> TickstatsError:
        flag = "timestamp=DATE+TIME" if role == "date" else f"{role}=COLUMN"
        none = f" (or {NO_COLUMN})" if role in ("instrument", "size") else ""
        return UnclearColumnError(problem, f"Choose with --field {flag}{none}; {self._listing()}")

    def _name(self, at: int) -> str:
        return show(self.header[at]) if self.header[at] else f"column {at + 1}"

    def _listing(self) -> str:
        listed = [
            show(name) if name else f"{at + 1} ({show(''.join(self.cells[at][:1]))})"
            for at, name in enumerate(self.header[:MAX_LISTED_COLUMNS])
        ]
        return f"the columns are {', '.join(listed)}"


def _is_padded(cells: list[str]) -> bool:
    return any(re.fullmatch(r"0\d+", cell) for cell in cells)


def _has_fractions(cells: list[str]) -> bool:
    return any(re.search(r"[.,]\d", cell) for cell in cells)
