"""Judges a follower's state: pure rules over its progress."""

from collections.abc import Collection, Iterator

from tickstats._clock import Instant
from tickstats._service.follower import Follower
from tickstats._service.progress import Progress
from tickstats._service.standing import PartitionReport, Standing
from tickstats._units import format_duration


def assess(follower: Follower, now: Instant, as_of_ms: int, window_ms: int) -> Standing:
    """Call it after the store has settled, as only then is it known what was shed."""
    partitions = follower.partitions.values()
    slowest = min(partitions, key=_applied, default=None)
    lag_ms = (slowest.applied if slowest else follower.surveyed).age_ms(now)
    standing = Standing(
        as_of_ms=as_of_ms,
        window_ms=window_ms,
        lag_ms=lag_ms,
        lag_cause=_cause(follower, slowest),
        silence_ms=max(0, now.wall_ms - follower.intake.last_tick_ms),
    )
    if len(follower.topics) < len(follower.settings.topics):
        standing.fault, standing.phase = follower.log_problem, "waiting"
    elif replaying := [progress for progress in partitions if progress.replaying]:
        standing.fault = f"replaying the window: {_cause(follower, replaying[0])}"
        standing.phase = "replaying"
    else:
        start_ms = follower.settings.span.start_ms(as_of_ms, window_ms)
        standing.fault = next(_gaps(follower, partitions, start_ms), "")
    return standing


def report_partitions(follower: Follower) -> list[PartitionReport]:
    now = follower.now()
    settings = follower.settings
    start_ms = settings.span.start_ms(now.wall_ms, settings.span.window_ms)
    reports = []
    for (topic, number), progress in sorted(follower.partitions.items()):
        lag_ms = progress.applied.age_ms(now)
        report = PartitionReport(
            topic, number, "live", lag_ms, progress.position, progress.records_behind
        )
        if progress.replaying:
            report.state = "replaying"
        elif any(_gaps(follower, [progress], start_ms)):
            report.state = "gap"
        elif lag_ms > settings.max_lag_ms:
            report.state = "lagging"
        reports.append(report)
    return reports


def list_warnings(follower: Follower) -> list[str]:
    warnings = [
        f"Topic {topic!r} is compacted. Compaction removes all but the last tick of each "
        "instrument, so a replay may count too few: set its cleanup.policy to delete."
        for topic, found in follower.topics.items()
        if found.compacted
    ]
    if diagnosis := follower.intake.diagnosis.warning(follower.now().wall_ms):
        warnings.append(diagnosis)
    return warnings


def _applied(progress: Progress) -> Instant:
    return progress.applied


def _cause(follower: Follower, progress: Progress | None) -> str:
    if follower.log_problem:
        return follower.log_problem
    if progress is not None and progress.problem:
        return f"{follower.settings.partition_of(progress.source)} {progress.problem}"
    if progress is None or not (progress.is_behind or progress.position is None):
        return "no newer end offsets have come from Kafka"
    partition = follower.settings.partition_of(progress.source)
    if progress.trouble:
        return f"{partition} cannot be read: {progress.trouble}"
    if progress.position is None:
        return f"looking for the start of {partition}"
    behind = f"{partition} is {progress.records_behind:,} records behind"
    if progress.is_stalled:
        return f"{behind} and not moving; an open transaction may be holding it back"
    return behind


def _gaps(follower: Follower, partitions: Collection[Progress], start_ms: int) -> Iterator[str]:
    shed_until_ms = follower.intake.store.shed_until_ms
    for progress in partitions:
        if progress.missing_until_ms is not None and progress.missing_until_ms >= start_ms:
            yield (
                f"records of {follower.settings.partition_of(progress.source)} were removed "
                f"before they were read; {_ages_out(progress.missing_until_ms, start_ms)}"
            )
        if shed_until_ms and shed_until_ms.get(progress.source, start_ms - 1) >= start_ms:
            yield (
                "ticks were shed at the memory limit: raise --memory or set --resolution 1s; "
                + _ages_out(shed_until_ms[progress.source], start_ms)
            )


def _ages_out(until_ms: int, start_ms: int) -> str:
    return f"the gap ages out in {format_duration((until_ms - start_ms) // 1_000 * 1_000 + 1_000)}"
