"""From a table's columns to the rows that `--where` keeps and the cells that have a role."""

from collections.abc import Sequence

import polars as pl

from tickstats._decode.mapping import Condition
from tickstats._files.roles import Roles


class Selection:
    def __init__(self, roles: Roles, where: Sequence[Condition]) -> None:
        self.positions = roles.positions
        self._conditions = [(roles.find(condition.path), condition) for condition in where]
        self.wanted = sorted({*self.positions.values(), *(at for at, _ in self._conditions)})

    def apply(self, columns: pl.DataFrame) -> pl.DataFrame:
        """Takes text columns named by position, beside `line` and perhaps `fault`."""
        has_faults = "fault" in columns
        for at, condition in self._conditions:
            holds = pl.col(str(at)).fill_null("").str.strip_chars().is_in(condition.values)
            keep = ~holds if condition.negated else holds
            columns = columns.filter(keep | pl.col("fault").is_not_null() if has_faults else keep)
        cells = {role: columns[str(at)] for role, at in self.positions.items()}
        faults = {"fault": columns["fault"]} if has_faults else {}
        return pl.DataFrame({"line": columns["line"].cast(pl.Int64), **cells, **faults})
