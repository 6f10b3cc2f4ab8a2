"""Decides which column is the instrument, the time, the price and the size."""

import re
from collections.abc import Sequence

from tickstats._decode.values import show
from tickstats._errors import TickstatsError
from tickstats._files import names
from tickstats._files.cells import Kind, usual_kind
from tickstats._files.options import NO_COLUMN

MAX_LISTED_COLUMNS = 20
_WORDS = {"amount": "price", "timestamp": "time", "date": "date"}
_TIMES = (Kind.EPOCH, Kind.INSTANT, Kind.DATE)
_SIDES = {"buy", "sell", "bid", "ask", "b", "s", "true", "false"}
_HHMMSS = re.compile(r"([01]?\d|2[0-3])[0-5]\d[0-5]\d(\d{3})*([.,]|$)")
_CLOCK_DIGITS = re.compile(r"(\d{1,9}|\d{11,12}|\d{14,15})([.,]\d+)?")


class Roles:
    """By flag, else by name, else by content. Where two columns would do, it asks."""

    def __init__(
        self,
        header: Sequence[str] | None,
        rows: Sequence[Sequence[str]],
        fields: dict[str, str],
        with_size: bool,
    ) -> None:
        self._header = header or [""] * len(rows[0])
        self._cells = [[row[at] for row in rows] for at in range(len(self._header))]
        self._kinds = list(map(usual_kind, self._cells))
        self._fields = {role: path for role, path in fields.items() if role != "trade_id"}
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
        if path.isdecimal() and 1 <= int(path) <= len(self._header):
            return int(path) - 1
        found = names.matching(path, self._header)
        if len(found) != 1:
            problem = "several columns are called" if found else "there is no column"
            raise TickstatsError(
                f"{problem} {show(path)}. Give a name or a position from 1; {self._listing()}"
            )
        return found[0]

    def _take_typed(self) -> None:
        for role, path in self._fields.items():
            if path == NO_COLUMN and role in ("instrument", "size"):
                continue
            if role == "timestamp" and "+" in path and path not in self._header:
                date, _, path = path.partition("+")
                self.positions["date"] = self.find(date)
            self.positions[role] = self.find(path)

    def _take_named(self) -> None:
        for role in ("amount", "timestamp", "instrument", "size"):
            if self._is_open(role):
                self._take(role, self._named(role))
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
            and not names.is_usual(self._header[after])
            and all(map(_HHMMSS.match, self._cells[after]))
        )
        return self._free(Kind.CLOCK) or [after] * is_digits

    def _leaves_a_price(self) -> bool:
        return "amount" in self.positions or len(self._free(Kind.NUMBER)) > 1

    def _doubt_instrument(self) -> None:
        at = self.positions.get("instrument")
        if at is None:
            texts = self._instrument_like(self._free(Kind.TEXT))
            if varying := [at for at in texts if len(set(self._cells[at])) > 1]:
                self.notes.append(
                    f"all rows are read as one instrument. If {self._name(varying[0])} tells"
                    " instruments apart, name it with --field instrument=COLUMN"
                )
        elif self._header[at].lower() == "id" and _counts_up(self._cells[at]):
            self.notes.append(
                f"{self._name(at)} is read as the instrument. If it only numbers the rows, pass"
                f" --field instrument={NO_COLUMN}"
            )

    def _take_by_content(self) -> None:
        if self._is_open("timestamp"):
            self._take_time_by_content()
        self._require("timestamp")
        time_at = self.positions["timestamp"]
        if self._is_open("amount"):
            numbers = [at for at in self._free(Kind.NUMBER) if not _is_padded(self._cells[at])]
            numbers = [at for at in numbers if at > time_at] or numbers
            # Price then quantity is the custom. Whole numbers first may as well be ids.
            is_customary = len(numbers) == 2 and (
                _has_fractions(self._cells[numbers[0]])
                or not _has_fractions(self._cells[numbers[1]])
            )
            self._take("amount", numbers[:1] if is_customary else numbers)
            if is_customary and self._is_open("size"):
                self._take("size", numbers[1:])
        self._require("amount")
        if self._is_open("instrument"):
            before = [at for at in self._free(Kind.NUMBER) if at < self.positions["amount"]]
            # Ahead of the time even B or NA is a name, and not a side or a gap.
            words = [
                at
                for at in self._free(Kind.TEXT, Kind.EMPTY)
                if at < time_at and any(self._cells[at])
            ]
            ids = words or self._instrument_like(self._free(Kind.TEXT)) or before
            if any(_counts_up(self._cells[at]) for at in ids):
                raise self._ask("instrument", "a column counts up as if it numbered the rows")
            self._take("instrument", ids)
        if len(self._header) > 2 and set(self.positions) - {"date", *self._fields}:
            taken = sorted(self.positions.items(), key=lambda item: item[1])
            read = ", ".join(f"{at + 1} as {_WORDS.get(role, role)}" for role, at in taken)
            self.notes.append(f"no header, so reading column {read}; --field changes that")

    def _take_time_by_content(self) -> None:
        times = self._free(*_TIMES) or self._free(Kind.CLOCK)
        if not times:
            numbers = [at for at in self._free(Kind.NUMBER) if not _is_padded(self._cells[at])]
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
        header = ["" if at in taken else name for at, name in enumerate(self._header)]
        return names.best_named(role, header)

    def _free(self, *kinds: Kind) -> list[int]:
        taken = self.positions.values()
        return [at for at, kind in enumerate(self._kinds) if kind in kinds and at not in taken]

    def _kind(self, role: str) -> Kind | None:
        return self._kinds[self.positions[role]] if role in self.positions else None

    def _is_clock(self, at: int) -> bool:
        fitting = sum(bool(_CLOCK_DIGITS.fullmatch(cell)) for cell in self._cells[at])
        is_digits = self._kinds[at] is Kind.NUMBER and 2 * fitting > len(self._cells[at])
        return is_digits or self._kinds[at] is Kind.CLOCK

    def _instrument_like(self, columns: list[int]) -> list[int]:
        return [at for at in columns if not {cell.lower() for cell in self._cells[at]} <= _SIDES]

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
        return TickstatsError(f"{problem}. Choose with --field {flag}{none}; {self._listing()}")

    def _name(self, at: int) -> str:
        return show(self._header[at]) if self._header[at] else f"column {at + 1}"

    def _listing(self) -> str:
        listed = [
            show(name) if name else f"{at + 1} ({show(''.join(self._cells[at][:1]))})"
            for at, name in enumerate(self._header[:MAX_LISTED_COLUMNS])
        ]
        return f"the columns are {', '.join(listed)}"


def _counts_up(cells: list[str]) -> bool:
    if len(cells) < 10 or not all(cell.isdecimal() and len(cell) < 40 for cell in cells):
        return False
    return not _is_padded(cells) and list(map(int, cells)) == sorted(set(map(int, cells)))


def _is_padded(cells: list[str]) -> bool:
    return any(re.fullmatch(r"0\d+", cell) for cell in cells)


def _has_fractions(cells: list[str]) -> bool:
    return any(re.search(r"[.,]\d", cell) for cell in cells)
