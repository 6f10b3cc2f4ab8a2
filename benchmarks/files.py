"""`tickstats rolling`, `summarize` and `query --bars` beside pandas and Polars, on CSV files.

Every contender is a whole process, start-up included, that reads CSV and writes CSV. Their results
are checked against each other, and the run fails if they differ or a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

INSTRUMENTS = 1_000
MEAN_GAP_MS = 5
DUPLICATE_SHARE = 0.05
INVALID_SHARE = 0.01
ROLLING_COLUMNS = ["Time", "Value", "N_O", "Roll_Sum", "Min_Value", "Max_Value"]
SUMMARY_COLUMNS = ["id", "count", "min_timestamp", "max_timestamp", "average"]
BAR_COLUMNS = ["instrument", "timestamp", "open", "high", "low", "close", "count", "volume", "vwap"]

# The libraries are imported in the children alone, as a child's peak memory starts at its parent's.


def make_events(path: str, rows: str) -> None:
    """id, timestamp, value. Times rise strictly, except where an event repeats the one before."""
    import numpy as np
    import polars as pl

    random, count = np.random.default_rng(1), int(rows)
    original = np.where(random.random(count) < DUPLICATE_SHARE, 0, np.arange(count))
    original = np.maximum.accumulate(original)
    values = np.round(random.uniform(10, 500, count), 2)
    values[random.random(count) < INVALID_SHARE] *= -1
    times_ms = 1_700_000_000_000 + random.integers(1, 2 * MEAN_GAP_MS, count).cumsum()
    ids = "S" + pl.Series(random.integers(0, INSTRUMENTS, count)[original]).cast(pl.String)
    pl.DataFrame({"id": ids, "timestamp": times_ms[original], "value": values}).write_csv(path)


def make_series(path: str, rows: str) -> None:
    """timestamp, value. No two times are equal, since Polars lets equal times see each other."""
    import numpy as np
    import polars as pl

    random, count = np.random.default_rng(2), int(rows)
    times_ms = 1_700_000_000_000 + random.integers(1, 2 * MEAN_GAP_MS, count).cumsum()
    values = np.round(random.uniform(10, 500, count), 2)
    pl.DataFrame({"timestamp": times_ms, "value": values}).write_csv(path)


def make_trades(path: str, rows: str) -> None:
    """instrument, timestamp, price, size, in order of time."""
    import numpy as np
    import polars as pl

    random, count = np.random.default_rng(3), int(rows)
    columns = {
        "instrument": "S" + pl.Series(random.integers(0, INSTRUMENTS, count)).cast(pl.String),
        "timestamp": 1_700_000_000_000 + random.integers(1, 2 * MEAN_GAP_MS, count).cumsum(),
        "price": np.round(random.uniform(10, 500, count), 2),
        "size": random.integers(1, 1_000, count),
    }
    pl.DataFrame(columns).write_csv(path)


def pandas_query(path: str) -> None:
    import pandas as pd

    trades = pd.read_csv(path)
    trades.index = pd.to_datetime(trades.pop("timestamp"), unit="ms")
    trades["notional"] = trades["price"] * trades["size"]
    # A Grouper is resample for all the instruments at once.
    bars = trades.groupby([pd.Grouper(freq="1min"), "instrument"]).agg(
        open=("price", "first"),
        high=("price", "max"),
        low=("price", "min"),
        close=("price", "last"),
        count=("price", "size"),
        volume=("size", "sum"),
        vwap=("notional", "sum"),
    )
    bars = bars.reset_index()
    bars["vwap"] /= bars["volume"]
    bars["timestamp"] = bars["timestamp"].dt.as_unit("ms").astype("int64")
    bars[BAR_COLUMNS].to_csv(sys.stdout, index=False)


def polars_query(path: str) -> None:
    import polars as pl

    price, size = pl.col("price"), pl.col("size")
    pl.scan_csv(path).group_by("instrument", pl.col("timestamp") // 60_000 * 60_000).agg(
        open=price.first(),
        high=price.max(),
        low=price.min(),
        close=price.last(),
        count=pl.len(),
        volume=size.sum(),
        vwap=(price * size).sum() / size.sum(),
    ).sort("timestamp", "instrument").sink_csv(sys.stdout.buffer)


def pandas_rolling(path: str) -> None:
    import pandas as pd

    rows = pd.read_csv(path)
    values = rows["value"].set_axis(pd.to_datetime(rows["timestamp"], unit="ms"))
    window = values.rolling("60s", closed="both")
    results = (window.count().astype("int64"), window.sum(), window.min(), window.max())
    columns = [column.to_numpy() for column in (rows["timestamp"], values, *results)]
    table = pd.DataFrame(dict(zip(ROLLING_COLUMNS, columns, strict=True)))
    table.to_csv(sys.stdout, index=False)


def polars_rolling(path: str) -> None:
    import polars as pl

    value = pl.col("value")
    window = {"by": "timestamp", "window_size": "60000i", "closed": "both"}
    pl.scan_csv(path).select(
        Time="timestamp",
        Value=value,
        N_O=value.is_not_null().cast(pl.Int64).rolling_sum_by(**window),
        Roll_Sum=value.rolling_sum_by(**window),
        Min_Value=value.rolling_min_by(**window),
        Max_Value=value.rolling_max_by(**window),
    ).sink_csv(sys.stdout.buffer)


def pandas_summarize(path: str) -> None:
    import pandas as pd

    events = pd.read_csv(path)
    events = events[events["value"].between(0, float("inf"), inclusive="left")]
    events.drop_duplicates(["id", "timestamp"]).groupby("id").agg(
        count=("value", "size"),
        min_timestamp=("timestamp", "min"),
        max_timestamp=("timestamp", "max"),
        average=("value", "mean"),
    ).to_csv(sys.stdout)


def polars_summarize(path: str) -> None:
    import polars as pl

    value, timestamp = pl.col("value"), pl.col("timestamp")
    events = pl.scan_csv(path).filter(value.is_finite() & (value >= 0))
    events.unique(["id", "timestamp"], keep="first").group_by("id").agg(
        count=pl.len(),
        min_timestamp=timestamp.min(),
        max_timestamp=timestamp.max(),
        average=value.mean(),
    ).sort("id").sink_csv(sys.stdout.buffer)


def compare(task: str, ours: str, theirs: str) -> None:
    import polars as pl
    from polars.testing import assert_frame_equal

    columns = {"rolling": ROLLING_COLUMNS, "summarize": SUMMARY_COLUMNS, "query": BAR_COLUMNS}[task]
    decimals = {"Value", "Roll_Sum", "Min_Value", "Max_Value", "average", *BAR_COLUMNS[2:]}
    kinds = dict.fromkeys(decimals.intersection(columns), pl.Float64)
    frames = [pl.read_csv(path, columns=columns, schema_overrides=kinds) for path in (ours, theirs)]
    assert_frame_equal(*frames, rel_tol=1e-10, abs_tol=0)


class Run(NamedTuple):
    seconds: float
    peak_mb: float


def step(name: str, *arguments: object) -> list[str]:
    """The command that calls one of the functions above."""
    return [sys.executable, __file__, "--step", name, *map(str, arguments)]


def ours(task: str, source: Path, *flags: str) -> list[str]:
    program = Path(sys.executable).with_name("tickstats")
    return [str(program), task, str(source), "--output", "csv", *flags]


def measure(command: list[str], output: Path) -> Run:
    with output.open("wb") as out, tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        child = subprocess.Popen(command, stdout=out, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            errors.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{errors.read().decode()}")
    return Run(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


def report(label: str, run: Run, remark: str = "") -> None:
    print(f"  {label:<28}{run.seconds:7.2f} s {run.peak_mb:7.0f} MB  {remark}".rstrip(), flush=True)


def contest(task: str, source: Path, folder: Path, *flags: str) -> tuple[Run, Run]:
    """Our run and pandas', once both peers' results have been checked against ours."""
    our_result, their_result = folder / "ours.csv", folder / "theirs.csv"
    runs = {"tickstats": measure(ours(task, source, *flags), our_result)}
    report("tickstats", runs["tickstats"])
    for peer in ("pandas", "Polars"):
        runs[peer] = measure(step(f"{peer.lower()}_{task}", source), their_result)
        subprocess.run(step("compare", task, our_result, their_result), check=True)
        ratio = runs[peer].seconds / runs["tickstats"].seconds
        report(peer, runs[peer], f"{ratio:.2f} times our time; same results")
    return runs["tickstats"], runs["pandas"]


def bench_rolling(rows: int, folder: Path) -> dict[str, bool]:
    source, tenth, scratch = folder / "series.csv", folder / "tenth.csv", folder / "ours.csv"
    subprocess.run(step("make_series", source, rows), check=True)
    subprocess.run(step("make_series", tenth, rows // 10), check=True)
    full, pandas = contest("rolling", source, folder)
    small = measure(ours("rolling", tenth), scratch)
    growth = full.peak_mb / small.peak_mb
    report(f"tickstats, {rows // 10:,} rows", small, f"ten times the rows take {growth:.2f} of it")
    for window in ("10ms", "1h"):
        run = measure(ours("rolling", source, "--window", window), scratch)
        report(f"tickstats --window {window}", run)
    return {
        "rolling is at least four times as fast as pandas": pandas.seconds >= 4 * full.seconds,
        "rolling's memory grows by at most 1.5 for ten times the rows": growth <= 1.5,
    }


def bench_summarize(rows: int, folder: Path) -> dict[str, bool]:
    source = folder / "events.csv"
    subprocess.run(step("make_events", source, rows), check=True)
    full, pandas = contest("summarize", source, folder)
    return {"summarize is faster than pandas": full.seconds < pandas.seconds}


def bench_query(rows: int, folder: Path) -> dict[str, bool]:
    source, tenth, flags = folder / "trades.csv", folder / "tenth.csv", ("--bars", "1m")
    subprocess.run(step("make_trades", source, rows), check=True)
    subprocess.run(step("make_trades", tenth, rows // 10), check=True)
    full, pandas = contest("query", source, folder, *flags)
    small = measure(ours("query", tenth, *flags), folder / "ours.csv")
    growth = full.peak_mb / small.peak_mb
    report(f"tickstats, {rows // 10:,} rows", small, f"ten times the rows take {growth:.2f} of it")
    return {
        "query --bars 1m is faster than pandas": full.seconds < pandas.seconds,
        "query's memory grows by at most 1.5 for ten times the rows": growth <= 1.5,
    }


def main() -> None:
    benches = {"rolling": bench_rolling, "summarize": bench_summarize, "query": bench_query}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="default: %(default)s")
    parser.add_argument("--only", choices=list(benches))
    parser.add_argument("--step", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        globals()[arguments.step[0]](*arguments.step[1:])
        return
    targets = {}
    with tempfile.TemporaryDirectory() as folder:
        for task in [arguments.only] if arguments.only else benches:
            print(f"{task}, {arguments.rows:,} rows", flush=True)
            targets |= benches[task](arguments.rows, Path(folder))
    # On fewer rows start-up is most of the time, and the targets say nothing.
    if arguments.rows >= parser.get_default("rows"):
        for target, is_met in targets.items():
            print(f"{'met' if is_met else 'MISSED'}: {target}")
        sys.exit(not all(targets.values()))


if __name__ == "__main__":
    main()
