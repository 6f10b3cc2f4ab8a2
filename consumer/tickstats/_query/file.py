"""Puts a recording's ticks on a tape."""

import numpy as np
import polars as pl

from tickstats._decode.times import NS_PER_MS
from tickstats._engine.batch import Batch
from tickstats._engine.gaps import FOREVER_MS
from tickstats._files.recording import Recording
from tickstats._query.rows import Cover, Question
from tickstats._query.tape import Tape


def read_file(recording: Recording, prefix: str, question: Question, tape: Tape) -> Cover:
    """Without an instant, the window ends at the file's newest tick."""
    wanted = [n.removeprefix(prefix) for n in question.instruments if n.startswith(prefix)]
    newest_ms, kind = -FOREVER_MS, None
    for trades in recording.trades():
        if trades is None:
            continue
        kind = trades.schema["instrument"]
        newest_ms = max(newest_ms, int(trades["time_ns"].to_numpy().max()) // NS_PER_MS)
        if question.instruments:
            trades = trades.filter(pl.col("instrument").cast(pl.String).is_in(wanted))
        ticks = _batch_of(trades, with_lines=question.kind == "ticks")
        if question.as_of_ms is not None:
            cover = question.cover(question.as_of_ms)
            ticks = ticks.between(cover.previous_ms, cover.to_ms)
        tape.add(ticks)
    if isinstance(kind, pl.Categorical):
        tape.names = [prefix + (name or "") for name in kind.categories.to_series()]
    tape.places = {"line": lambda ticks: ticks.positions}
    if question.as_of_ms is not None:
        return question.cover(question.as_of_ms)
    if question.kind == "every":  # The last step is the first to hold that tick.
        newest_ms += -newest_ms % question.step_ms
    return question.cover(newest_ms if kind else 0)


def _batch_of(trades: pl.DataFrame, *, with_lines: bool) -> Batch:
    sizes = sides = None
    if "size" in trades:
        sizes = trades["size"].fill_nan(0).fill_null(0).to_numpy()
    if "side" in trades:
        bought, sold = (trades["side"].eq_missing(side).to_numpy() for side in ("buy", "sell"))
        sides = bought.astype(np.int8) - sold
    return Batch(
        trades["instrument"].to_physical().to_numpy(),
        trades["time_ns"].to_numpy() // NS_PER_MS,
        trades["value"].to_numpy(),
        sizes,
        sides,
        trades["line"].to_numpy() if with_lines else None,
    )
