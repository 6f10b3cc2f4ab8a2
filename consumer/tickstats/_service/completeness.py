"""Judges the consumer's state: whether an answer is complete, and what an operator should know."""

from tickstats._clock import Instant
from tickstats._engine.figures import FIGURES
from tickstats._engine.gaps import EVERY_SOURCE, Cause, Gap
from tickstats._engine.partial import Partial
from tickstats._engine.queries import Query
from tickstats._engine.span import Edges
from tickstats._service.consumer import Consumer
from tickstats._service.progress import Completeness, PartitionReport, describe_gap
from tickstats._units import format_duration

_MAX_PARTITIONS_NAMED = 8


class Judge:
    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._settings = consumer.settings
        # What follows from all the partitions is worked out again only when they have moved.
        self._version = -1
        self._oldest = consumer.surveyed
        self._lag_cause = self._replay_cause = ""

    def completeness(self, query: Query, now: Instant) -> Completeness:
        """It may shorten how far the query looks back for `previous`."""
        consumer = self._consumer
        if self._version != consumer.progress_version:
            self._review(now)
        silence_ms = max(0, now.wall_ms - consumer.processor.last_tick_ms)
        verdict = Completeness(self._oldest.age_ms(now), self._lag_cause, silence_ms)
        if len(consumer.topics) < len(self._settings.topics):
            verdict.fault, verdict.phase = consumer.log_problem, "waiting"
        elif self._replay_cause or consumer.present.was_set_back:
            cause = self._replay_cause or "the clock was set back"
            verdict.fault, verdict.phase = f"replaying the window: {cause}", "replaying"
        else:
            if consumer.engine.gaps:
                self._add_gap(verdict, query.edges)
            self._add_unsettled(verdict, query, now)
        return verdict

    def check_previous(
        self, verdict: Completeness, query: Query, found: Partial, oldest_ms: int
    ) -> None:
        """A null `previous` is a fault, if it only means that it is not known yet.

        The query asked to look back to `oldest_ms`. A plain answer about the recent past is given
        all the same, as it was without a history.
        """
        edges, backfill = query.edges, self._consumer.backfill
        if found.previous_from_ms <= oldest_ms or not query.subject.looks_back:
            return
        terms = (FIGURES.get(term.field) for term in query.subject.filters())
        is_missed = edges.from_ms < edges.retained_from_ms and found.lacks_previous()
        if not (is_missed or any(figure and figure.looks_back for figure in terms)):
            return
        gaps = self._consumer.engine.gaps.within(oldest_ms, edges.from_ms)
        if any(gap.cause is Cause.UNREAD for gap in gaps):
            verdict.loading = backfill.loading()
            verdict.fault = f"`previous` is not known yet, as {verdict.loading}"
        elif edges.previous_from_ms > oldest_ms:
            cause = "cancels before the window are being applied"
            verdict.fault = f"`previous` is not known yet, as {cause}"

    def is_settled(self, from_ms: int, to_ms: int) -> bool:
        """Whether no cancel and no deferred tick of that time is waiting to be applied."""
        unsettled = self._consumer.rereads.unsettled(from_ms)
        return not any(one.from_ms <= to_ms and from_ms <= one.to_ms for one in unsettled)

    def history_from_ms(self, edges: Edges, now: Instant) -> int:
        """From when on answers can be complete."""
        from_ms = self._consumer.engine.gaps.whole_from_ms(edges.previous_from_ms, edges.to_ms)
        for _, _, to_ms, since in self._consumer.rereads.unsettled():
            if since is None or since.age_ms(now) > self._settings.max_lag_ms:
                from_ms = max(from_ms, to_ms + 1)
        return min(from_ms, now.wall_ms)

    def partitions(self, edges: Edges, now: Instant) -> list[PartitionReport]:
        gapped = {
            gap.source for gap in self._consumer.engine.gaps.within(edges.from_ms, edges.to_ms)
        }
        reports = []
        for partition, progress in sorted(self._consumer.partitions.items()):
            lag_ms = progress.applied.age_ms(now)
            report = PartitionReport(
                *partition, "live", lag_ms, progress.position, progress.records_behind
            )
            if progress.replaying:
                report.state = "replaying"
            elif progress.source in gapped or EVERY_SOURCE in gapped:
                report.state = "gap"
            elif lag_ms > self._settings.max_lag_ms:
                report.state = "lagging"
            reports.append(report)
        return reports

    def warnings(self, now: Instant) -> list[str]:
        warnings, history_ms = [], self._settings.span.history_ms
        for topic, layout in self._consumer.topics.items():
            if layout.compacted:
                warnings.append(
                    f"Topic {topic!r} is compacted. Compaction removes all but the last tick of "
                    "each instrument, so a replay may count too few: set its cleanup.policy to "
                    "delete."
                )
            if layout.retention_ms is not None and layout.retention_ms < history_ms:
                warnings.append(
                    f"Topic {topic!r} keeps records for {format_duration(layout.retention_ms)}, "
                    f"and the history is {format_duration(history_ms)}. A restart would lose the "
                    "rest, and an edge there cannot be exact: raise its retention.ms."
                )
        for topic, warning in self._consumer.outcomes.warnings(now.wall_ms).items():
            warnings.append(f"Topic {topic!r}: {warning}" if self._settings.topics[1:] else warning)
        return warnings

    def _review(self, now: Instant) -> None:
        consumer = self._consumer
        self._version = consumer.progress_version
        by_age = sorted(consumer.partitions.values(), key=lambda progress: progress.applied)
        self._oldest = min([consumer.surveyed, *(progress.applied for progress in by_age[:1])])
        at_fault = [
            progress
            for progress in by_age[:_MAX_PARTITIONS_NAMED]
            if progress.sample_error or progress.applied.age_ms(now) > self._settings.max_lag_ms
        ]
        causes = "; ".join(progress.why_behind() for progress in at_fault or by_age[:1])
        self._lag_cause = consumer.log_problem or causes or "no newer end offsets have come"
        replaying = next((progress for progress in by_age if progress.replaying), None)
        self._replay_cause = (consumer.log_problem or replaying.why_behind()) if replaying else ""

    def _add_gap(self, verdict: Completeness, edges: Edges) -> None:
        gaps = self._consumer.engine.gaps.within(edges.from_ms, edges.to_ms)
        gap: Gap | None = max(gaps, key=lambda gap: gap.to_ms, default=None)
        if gap and gap.cause is Cause.UNREAD:
            verdict.loading = self._consumer.backfill.loading()
            verdict.fault = str(verdict.loading)
        elif gap:
            verdict.fault, verdict.is_lost = describe_gap(gap, edges.from_ms, self._settings), True

    def _add_unsettled(self, verdict: Completeness, query: Query, now: Instant) -> None:
        edges = query.edges
        oldest_ms = edges.previous_from_ms if query.subject.looks_back else edges.from_ms
        for source, from_ms, to_ms, since in self._consumer.rereads.unsettled(oldest_ms):
            is_before = to_ms < edges.from_ms
            if from_ms > edges.to_ms or (is_before and not query.subject.looks_back):
                continue
            age_ms = None if since is None else since.age_ms(now)
            # It may change `previous`, but must not make the window itself stale.
            if is_before and (age_ms is None or age_ms > self._settings.max_lag_ms):
                edges.previous_from_ms = max(edges.previous_from_ms, to_ms + 1)
            elif age_ms is None or age_ms > verdict.lag_ms:
                partition = self._settings.partition_of(source)
                cause = f"cancels, corrections or late ticks of {partition} are being applied"
                if age_ms is None:
                    verdict.fault = verdict.fault or cause
                else:
                    verdict.lag_ms, verdict.lag_cause = age_ms, cause
