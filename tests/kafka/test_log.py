"""Kafka as the service's log: its readers and look-ups, and slow or dead connections."""

import contextlib
import re
import time

import pytest
from confluent_kafka import TopicPartition

from tests.support.kafka import Kafka
from tests.support.ports import free_port
from tests.support.relay import Relay
from tests.support.traffic import Traffic, plain_producer, wait_refusing
from tests.support.waiting import wait_until
from tickstats._clock import Clock
from tickstats._compiled import IS_USABLE
from tickstats._kafka import reader as readers
from tickstats._kafka.admin import TopicPlan
from tickstats._kafka.log import KafkaLog
from tickstats._kafka.reader import MAX_BATCH_BYTES
from tickstats._kafka.settings import KafkaSettings
from tickstats._service.log import LogError, Loss, Partition


@pytest.fixture
def open_log(kafka):
    with contextlib.ExitStack() as cleanup:

        def start(topic, **options):
            log = KafkaLog(
                KafkaSettings(kafka.address), [topic], Clock(), compiled=IS_USABLE, **options
            )
            cleanup.callback(log.close)
            return log, wait_until(lambda: (survey := log.survey()) and survey.ends and survey)

        yield start


def fill(kafka, counts, value=b"x", **settings):
    topic, producer = kafka.create_topic(len(counts)), plain_producer(kafka, **settings)
    for number, count in enumerate(counts):
        for _ in range(count):
            producer.produce(topic, value, partition=number)
    assert producer.flush(30) == 0
    return [Partition(topic, number) for number in range(len(counts))]


def batches_until(reader, positions, limit=1_000):
    batches = []
    wait_until(lambda: batches.append(reader.wait(limit, 0.1)) or reader.positions() == positions)
    return batches


def offsets_in(batches, partition):
    runs = [run for batch in batches for run in batch.runs]
    return [r.offset() for run in runs for r in run if r.partition() == partition.number]


@pytest.mark.parametrize("background", [False, True])
def test_a_move_hands_out_nothing_from_before_and_leaves_others_alone(kafka, open_log, background):
    moved, other = fill(kafka, [500, 300])
    with contextlib.closing(open_log(moved.topic)[0].reader(background)) as reader:
        reader.assign({moved: 0, other: 0})
        batches = [wait_until(lambda: (batch := reader.wait(10, 0.1)).runs and batch)]
        for offset in (400, 20, 499):
            reader.assign({moved: offset})
            assert reader.positions()[moved] == offset
            batches += (new := batches_until(reader, {moved: 500, other: 300}))
            assert offsets_in(new, moved) == list(range(offset, 500))
        assert offsets_in(batches, other) == list(range(300))
        reader.assign({moved: 0})
        reader.unassign([moved])
        assert (reader.wait(10, 0.2).runs, reader.positions()) == ([], {other: 300})


def test_in_a_backlog_no_position_or_move_is_overtaken_by_what_was_fetched_ahead(kafka, open_log):
    partitions = fill(kafka, [20_000, 20_000])
    with contextlib.closing(open_log(partitions[0].topic)[0].reader()) as reader:
        expected, moves = dict.fromkeys(partitions, 0), [3_000, 11_000, 50, 19_000]
        reader.assign(expected)

        def read_on():
            batch = reader.wait(2_000, 0.1)
            for run in batch.runs:
                partition, start = partitions[run[0].partition()], run[0].offset()
                assert [r.offset() for r in run] == list(range(start, start + len(run)))
                assert start == expected[partition]
                expected[partition] += len(run)
            assert reader.positions() == expected
            if moves and batch.record_count() > 1_000:
                expected[partition] = moves.pop()
                reader.assign({partition: expected[partition]})
            return set(expected.values()) == {20_000}

        wait_until(read_on)
        assert not moves


def test_in_a_backlog_runs_are_prepared_and_positions_pass_what_was_aborted(kafka, open_log):
    busy, aborted = fill(kafka, [60_000, 0], b"x" * 100)
    producer = plain_producer(kafka, transactional_id=busy.topic)
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(aborted.topic, b"x", partition=aborted.number)
    assert producer.flush(30) == 0
    producer.abort_transaction(30)
    prepared, read = [], []
    with contextlib.closing(open_log(busy.topic)[0].reader(prepare=prepared.append)) as reader:
        reader.assign({busy: 0, aborted: 0})

        def read_on():
            read.extend(offsets_in([reader.wait(2_000, 0.1)], busy))
            assert reader.positions([busy]) == {busy: len(read)}
            return reader.positions() == {busy: 60_000, aborted: 2}

        wait_until(read_on)
    assert read == list(range(60_000))
    assert bool(prepared) == IS_USABLE
    starts = [run[0].offset() for run in prepared]
    assert starts == sorted(set(starts))


def test_a_batch_is_bounded_by_bytes(kafka, open_log):
    (partition,) = fill(kafka, [100], b" " * 300_000, compression_type="zstd")
    with contextlib.closing(open_log(partition.topic)[0].reader()) as reader:
        reader.assign({partition: 0})
        batches = batches_until(reader, {partition: 100})
    assert offsets_in(batches, partition) == list(range(100))
    assert max(batch.record_count() for batch in batches) == MAX_BATCH_BYTES // 300_000


def readers_settings(service):
    """What librdkafka says that each client that fetches was given, under `-X debug=conf`."""
    found = {}
    for client, name, value in re.findall(r"#(consumer-\d+)\].* ([\w.]+) = (.*)", service.log()):
        found.setdefault(client, {})[name] = value
    return [settings for settings in found.values() if "isolation.level" in settings]


@pytest.mark.parametrize(
    ("memory", "expected"),
    [("200MB", (200_000, 4_000, 20_000)), ("64GB", (2_000_000, 32_000, 100_000))],
)
def test_fetches_and_their_queue_follow_the_memory_limit(traffic, serve, memory, expected):
    traffic.send()
    service = serve(*traffic.flags, "--memory", memory, "-Xdebug=conf")
    names = ("fetch.max.bytes", "queued.max.messages.kbytes", "queued.min.messages")
    limits = [[int(one.get(name, 0)) for name in names] for one in readers_settings(service)]
    assert all(map(all, limits)), "a reader is left with librdkafka's own limits"
    assert tuple(map(max, zip(*limits, strict=True))) == expected


def test_a_lookup_waits_longer_for_storage_that_gives_up_on_a_short_fetch(
    kafka, open_log, monkeypatch
):
    """A stand-in for the tiered storage of Kafka 3.6 and 3.7."""

    class Remote(readers.PythonClient):
        def __init__(self, config, topic_count):
            super().__init__(config, topic_count)
            if config["fetch.wait.max.ms"] < 1_000:
                self.start = self.stop = lambda partitions: None

    monkeypatch.setattr(readers, "PythonClient", Remote)
    monkeypatch.setattr(readers, "_SILENCE_MS", 500)
    (partition,) = fill(kafka, [5])
    with open_log(partition.topic)[0].lookup() as lookup:
        assert [r.offset() for r in lookup.read({partition: range(1, 4)})[partition]] == [1, 2, 3]


def test_a_reader_carries_on_with_a_new_client(kafka, open_log):
    (partition,) = fill(kafka, [500])
    log, _ = open_log(partition.topic)
    with contextlib.closing(log.reader()) as reader:
        reader.assign({partition: 0})
        batches = [wait_until(lambda: (batch := reader.wait(10, 0.1)).runs and batch)]
        log.cluster.generation += 1
        batches += batches_until(reader, {partition: 500})
        assert offsets_in(batches, partition) == list(range(500))
        reader.assign({partition: 900})
        (incident,) = wait_until(lambda: reader.wait(10, 0.1).incidents)
        assert (incident.partition, incident.loss) == (partition, Loss.OUT_OF_RANGE)


def test_a_lookup_fails_partition_by_partition(kafka, open_log):
    cut, whole = fill(kafka, [50, 50])
    (removal,) = kafka.admin.delete_records([TopicPartition(*cut, 30)]).values()
    removal.result(30)
    with open_log(cut.topic)[0].lookup() as lookup:
        bounds = lookup.bounds([cut, whole, Partition(cut.topic, 7)], 0)
        assert bounds == {cut: (30, 30, 50), whole: (0, 0, 50)}
        found = lookup.read({cut: range(10, 20), whole: range(45, 60)})
        assert {p: [r.offset() for r in found[p]] for p in found} == {whole: [45, 46, 47, 48, 49]}
        with pytest.raises(LogError, match="out of range"):
            lookup.read({cut: range(10, 20)})


def test_a_created_topic_keeps_records_for_as_long_as_was_asked(kafka, open_log):
    topic = kafka.topic_name()
    _, survey = open_log(topic, create=TopicPlan(2, retention_ms=200_000_000))
    assert survey.topics[topic][1:] == (2, False, 200_000_000)


def test_more_replicas_than_brokers_is_named(kafka, serve):
    flags = ["--brokers", kafka.address, "--topic", kafka.topic_name(), "--create-topic"]
    service = serve(*flags, "--replication-factor", "3", ready=False)
    wait_refusing(service, "cannot create topic", "replication factor")


def test_slow_responses_are_no_outage_and_reconnecting_backs_off(serve):
    port = free_port()
    kafka = Kafka({"advertised.listeners": f"PLAINTEXT://127.0.0.1:{port}"})
    with contextlib.closing(Relay(("127.0.0.1", port), ("127.0.0.1", kafka.port))) as relay, kafka:
        traffic = Traffic(kafka)
        traffic.send(1_000, oldest_ms=90_000)
        relay.delay_s = 0.6  # so that a look-up by a new client takes more than 3 s
        service = serve("--brokers", f"127.0.0.1:{port}", "--topic", traffic.topic, ready=False)
        traffic.check(service, timeout=40)
        connections = relay.connections
        for _ in range(50):
            assert service.http.get("/readyz").status_code == 200
            time.sleep(0.1)
        assert relay.connections == connections

        relay.cut()
        wait_refusing(service, "Kafka is not answering")
        connections = relay.connections
        time.sleep(5)  # The measurement itself.
        assert relay.connections - connections <= 5 * 15
        relay.delay_s = 0
        relay.mend()
        traffic.check(service, timeout=5)
