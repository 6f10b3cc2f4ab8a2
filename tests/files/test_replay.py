import json
import signal
import subprocess
import time

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from tests.support.service import Process
from tests.support.tools import find_program
from tests.support.waiting import wait_until
from tickstats._decode.format import Format
from tickstats._files.options import Needs, ReadOptions
from tickstats._files.recording import Listener, Recording
from tickstats._files.replay import replay

START_MS = 1_800_000_000_000
FILE = """symbol,time,price,size
A,2016-10-27 10:00:00,1.5,10
B,2016-10-27 10:00:00.5,-2,
A,2016-10-27 10:00:02,3,0
"""


def play(path, speed, sort=False, format=None):
    """Each tick with the milliseconds at which it was sent, by a fake clock; and the notes."""
    now_s, notes, sent = [START_MS / 1_000], [], []

    def sleep(seconds):
        assert seconds <= 0.1
        now_s[0] += seconds + 1e-6

    listener = Listener(notes.append, lambda rows, fraction: None)
    with Recording(path, ReadOptions(format or Format()), Needs.TICKS, listener) as recording:
        for ticks in replay(recording, speed, sort, lambda: now_s[0], sleep):
            sent += [(round(now_s[0] * 1_000) - START_MS, tick) for tick in ticks]
    return sent, notes


@pytest.mark.parametrize("speed", [0.5, 1, 10])
def test_ticks_keep_their_rhythm_and_are_stamped_when_sent(write, speed):
    sent, notes = play(write(FILE), speed)
    assert [(t.instrument, t.amount, t.size) for _, t in sent] == [
        ("A", 1.5, 10),
        ("B", -2, None),
        ("A", 3, 0),
    ]
    expected_ms = [0, 500 / speed, 2_000 / speed]
    assert [at_ms for at_ms, _ in sent] == expected_ms
    assert [tick.timestamp - START_MS for _, tick in sent] == expected_ms
    assert notes == []


@pytest.mark.usefixtures("small_blocks")
def test_the_rhythm_holds_across_batches(write):
    sent, _ = play(write("".join(f"{time} 1\n" for time in range(300))), speed=100)
    assert [(at_ms, tick.timestamp - START_MS) for at_ms, tick in sent] == [
        (at_ms, at_ms) for at_ms in range(0, 3_000, 10)
    ]


def test_a_late_row_stays_late_unless_sorted(write):
    path = write("10 1\n50 2\n20 3\n")
    sent, notes = play(path, speed=1)
    assert [(at_ms, tick.timestamp - START_MS) for at_ms, tick in sent][2] == (40_000, 10_000)
    assert "line 3 is older than a row before it, so it is sent 30s late. --sort" in notes[0]
    assert "waiting 40 s for line 2" in notes[1]
    assert [tick.amount for _, tick in play(path, speed=1, sort=True)[0]] == [1, 3, 2]


def command(path, kafka, topic, *flags):
    return [
        find_program("tickstats"),
        "publish",
        path,
        "--brokers",
        kafka.address,
        "--topic",
        topic,
        *flags,
    ]


def records(kafka, topic, count):
    consumer = Consumer({"bootstrap.servers": kafka.address, "group.id": "test"})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    found = []
    wait_until(lambda: found.extend(consumer.consume(100, 0.1)) or len(found) >= count)
    consumer.close()
    return [(record.key(), json.loads(record.value())) for record in found]


def test_publish_keys_ticks_by_instrument_in_the_present(kafka, write):
    topic, before_ms = kafka.create_topic(), int(time.time() * 1_000)
    done = subprocess.run(command(write(FILE), kafka, topic, "--speed=10"), capture_output=True)
    assert done.returncode == 0
    assert b"Published 3 ticks" in done.stderr
    found = records(kafka, topic, 3)
    start_ms = found[0][1]["timestamp"]
    assert before_ms <= start_ms <= time.time() * 1_000 - 200
    assert found == [
        (b"A", {"instrument": "A", "amount": 1.5, "timestamp": start_ms, "size": 10}),
        (b"B", {"instrument": "B", "amount": -2, "timestamp": start_ms + 50}),
        (b"A", {"instrument": "A", "amount": 3, "timestamp": start_ms + 200, "size": 0}),
    ]


def test_publish_delivers_the_rows_before_a_bad_one_and_fails(kafka, write):
    topic, path = kafka.create_topic(), write(FILE + "A,2016-10-27 10:00:03,1,-5\n")
    done = subprocess.run(command(path, kafka, topic, "--speed=100"), capture_output=True)
    assert done.returncode == 1
    assert b"line 5: the size '-5'" in done.stderr
    assert len(records(kafka, topic, 3)) == 3


def test_publish_fails_when_kafka_refuses_ticks(kafka, write):
    topic = kafka.create_topic(config={"max.message.bytes": "70"})
    done = subprocess.run(command(write(FILE), kafka, topic, "--speed=100"), capture_output=True)
    assert done.returncode == 1
    assert b"may not have reached" in done.stderr


def test_publish_fails_when_stopped_before_the_end(kafka, write):
    topic = kafka.create_topic()
    with subprocess.Popen(
        command(write("0 1\n900 2\n"), kafka, topic), stderr=subprocess.PIPE
    ) as run:
        records(kafka, topic, 1)
        run.send_signal(signal.SIGINT)
        assert run.wait() == 1
        assert b"stopped after 1 " in run.stderr.read()


def test_the_demo_serves_a_file_and_outlives_it(serve, write):
    demo = serve(write(FILE), "--speed=10", "--where=symbol=A", command="demo")
    wait_until(lambda: "The file has ended" in demo.log())
    wait_until(lambda: demo.http.get("/statistics").json().get("count") == 2)
    row = demo.http.get("/instruments/A").json()
    assert (row["open"], row["last"], row["volume"]) == (1.5, 3, 10)
    assert row["last_timestamp"] - row["first_timestamp"] == 200
    assert demo.stop() == 0


def test_the_demo_stops_at_a_bad_row(serve, write):
    demo = serve(write("0 1\n0 oops\n"), command="demo", ready=False)
    assert demo.process.wait(30) == 1
    assert "line 2: the price 'oops'" in demo.log()


def test_the_demos_file_flags_need_a_file():
    with Process([find_program("tickstats"), "demo", "--speed=2"]) as demo:
        assert demo.process.wait(30) == 2
        assert "need a FILE" in demo.log()
