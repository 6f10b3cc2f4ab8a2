"""One of three brokers fails under a live producer, while one service and a group are polled.

Every complete answer must agree with the log, and no outage may be more than 5 s longer than that
of a plain producer and consumer.
"""

import contextlib
import time

import pytest

from tests.cluster.audit import GRACE_MS, Audit
from tests.support.kafka_cluster import KafkaCluster
from tests.support.oracle import Trade
from tests.support.ports import free_port
from tests.support.traffic import Traffic, now_ms, plain_producer, wait_refusing
from tests.support.waiting import wait_until

WINDOW = ("--window", "10m")
WINDOW_MS = 600_000
EVERY_BROKER_LEADS = [[1, 2, 3], [2, 3, 1], [3, 1, 2], [1, 3, 2]]


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with KafkaCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.mend()
    return shared_cluster


@pytest.fixture
def audited(cluster, serve):
    @contextlib.contextmanager
    def audit(replicas, config=None, brokers=None):
        topic = cluster.create_topic(replicas, config)
        flags = ["--brokers", brokers or cluster.address, "--topic", topic, "--max-lag", "2s"]
        services = {"alone": serve(*flags, *WINDOW, ready=False)}
        for name in ("first member", "second member"):
            port = free_port()
            group = ["--shard-group", topic, "--shard-secret", "the-secret"]
            group += ["--advertise", f"http://127.0.0.1:{port}"]
            services[name] = serve(*flags, *WINDOW, *group, port=port, ready=False)

        def settled(name):
            http, share = services[name].wait_listening().http, 1 if name == "alone" else 2
            held = http.get("/metrics").text.count("tickstats_partition_lag_seconds{")
            return held == len(replicas) / share and http.get("/readyz").status_code == 200

        wait_until(lambda: all(map(settled, services)), 60, interval=0.2)
        with Audit(cluster, topic, len(replicas), services) as running:
            running.wait_recovered()
            yield running
            running.wait_recovered()
        running.judge()

    return audit


def led_by(leader, partitions=4):
    others = [number for number in (1, 2, 3) if number != leader]
    return [[leader, *others[:: 1 if n % 2 else -1]] for n in range(partitions)]


def test_the_leader_is_killed_which_is_also_coordinator_and_the_only_broker_named(cluster, audited):
    victim = cluster.coordinator()
    with audited(led_by(victim), brokers=cluster.brokers[victim].address) as audit:
        cluster.brokers[victim].kill()
        wait_refusing(audit.services["alone"], "partition", f"led by broker {victim}")


@pytest.mark.parametrize("fail", ["freeze", "kill"])
def test_a_follower_fails(cluster, audited, fail):
    with audited([[1, 2, 3], [2, 1, 3]] * 2) as audit:
        getattr(cluster.brokers[3], fail)()
    # Producers wait for the follower. Nothing is acknowledged meanwhile, so reads need not wait.
    assert audit.longest_outage_ms("alone") <= GRACE_MS


def test_a_rolling_restart(cluster, audited):
    with audited(EVERY_BROKER_LEADS) as audit:
        for broker in cluster.brokers.values():
            broker.stop()
            audit.wait_recovered()
            cluster.mend()
    assert "truncated" not in audit.services["alone"].log()


def test_a_replaced_leader_that_goes_on_answering(cluster, audited, serve):
    victim = cluster.coordinator()
    other = victim % 3 + 1
    quiet = Traffic(cluster, 1, cluster.create_topic(led_by(victim, 1)))
    quiet.flags[1] = cluster.brokers[victim].address
    quiet.send(10)
    with audited(led_by(victim), brokers=cluster.brokers[victim].address) as audit:
        service = serve(*quiet.flags, *WINDOW)
        cluster.relays[victim].cut()

        def other_has_heard():
            found = cluster.metadata(other)
            return found and found.orig_broker_id == other and victim not in found.brokers

        wait_until(other_has_heard, 60, interval=0.1)
        # A plain producer may never hear of the new leader.
        audit.renew_producer(cluster.brokers[other].address)
        producer = plain_producer(cluster.brokers[other])
        quiet.write(producer, trades := quiet.some_trades(10))
        quiet.trades += trades
        quiet.check(service, WINDOW_MS, timeout=GRACE_MS / 1_000)
        audit.wait_recovered(timeout=2 * GRACE_MS / 1_000)
        # Each client of a new copy settles on a broker at random, perhaps on the old leader.
        for copy in [serve(*quiet.flags, *WINDOW, ready=False) for _ in range(4)]:
            quiet.check(copy, WINDOW_MS)
            copy.kill()
        time.sleep(7)  # The scenario itself: a member that stayed with it would now have expired.
        audit.wait_recovered(timeout=2 * GRACE_MS / 1_000)
    # Plain clients may be stuck for good, which would excuse anything.
    assert max(map(audit.longest_outage_ms, audit.services)) <= GRACE_MS


def test_an_unclean_election(cluster, audited, serve):
    unclean = {"unclean.leader.election.enable": "true"}
    quiet = Traffic(cluster, 5, cluster.create_topic([[1, 2]] * 5, unclean))

    def trades(counts, age_ms=0):
        return [
            trade._replace(partition=number, timestamp=trade.timestamp - age_ms)
            for number, count in enumerate(counts)
            for trade in quiet.some_trades(count)
        ]

    quiet.send(trades([10, 10, 10, 0, 10]))
    with audited([[1, 2]] * 4, unclean) as audit:
        cluster.brokers[2].stop()
        kept = list(quiet.trades)
        quiet.send(trades([20, 20, 20]))
        # The service starts after these, so it has no record of that partition to go by.
        quiet.send(trades([0, 0, 0, 20], 2 * WINDOW_MS), timestamp=now_ms() - 2 * WINDOW_MS)
        paused = serve(*quiet.flags, *WINDOW)
        quiet.check(paused, WINDOW_MS)
        audit.wait_recovered()
        paused.freeze()
        audit.before_truncation(cluster.brokers[1].kill)
        wait_refusing(audit.services["alone"], "partition", "has no leader", timeout=30)
        cluster.brokers[2].start()
        cluster.wait_for_leaders(quiet.topic, 3, lambda leaders: set(leaders) == {2})

        quiet.trades = kept
        quiet.send(trades([5, 20, 50, 50]))  # short of the old end, just to it, and past it
        paused.thaw()
        answer = wait_until(lambda: (got := paused.http.get("/statistics")).is_success and got)
        assert answer.json() == quiet.oracle_for(answer, WINDOW_MS).statistics()
        quiet.check(paused, WINDOW_MS)
        assert "partition 4 of" not in "".join(
            line for line in paused.log().splitlines() if "Not ready" not in line
        )


def test_a_reassignment(cluster, audited):
    with audited([[1, 2]] * 4) as audit:
        cluster.reassign(audit.topic, [[3, 2], [3, 2], [2], [3]])
        cluster.wait_for_leaders(audit.topic, 2, lambda leaders: leaders == [3, 3, 2, 3])
    assert "truncated" not in audit.services["alone"].log()


@pytest.mark.parametrize(
    ("fail", "reason"), [("stop", "has no leader"), ("freeze", "is led by broker 2, which is not")]
)
def test_only_the_partition_of_a_failed_broker_lags(cluster, serve, fail, reason):
    traffic = Traffic(cluster, 3, cluster.create_topic([[1], [2], [3]]))
    traffic.send()
    service = serve(*traffic.flags, *WINDOW, "--max-lag", "2s", "-Xdebug=broker")
    getattr(cluster.brokers[2], fail)()
    wait_refusing(service, f"partition 1 of topic '{traffic.topic}' {reason}")
    late = serve(*traffic.flags, *WINDOW, "--max-lag", "2s", ready=False)
    wait_refusing(late, "partition 1 of")

    def states(one):
        return [partition["state"] for partition in one.http.get("/readyz").json()["partitions"]]

    wait_until(lambda: states(service) == ["live", "lagging", "live"], 5)
    wait_until(lambda: states(late) == ["live", "replaying", "live"], 5)
    attempts = service.log().count("Connecting to ")
    time.sleep(3)  # The measurement itself.
    assert attempts > 0
    assert service.log().count("Connecting to ") - attempts <= 3 * 15
    cluster.mend()
    traffic.send([Trade("IBM.N", 1, now_ms(), partition=1)])
    for one in (service, late):
        traffic.check(one, WINDOW_MS, timeout=GRACE_MS / 1_000)


@pytest.mark.parametrize(("flags", "replicas"), [([], 3), (["--replication-factor", "2"], 2)])
def test_a_created_topic_is_replicated(cluster, serve, flags, replicas):
    topic = cluster.topic_name()
    serve("--brokers", cluster.address, "--topic", topic, "--create-topic", *flags)
    partitions = cluster.metadata(1).topics[topic].partitions.values()
    assert [len(partition.replicas) for partition in partitions] == [replicas] * 6
