"""A read misses no commit that anyone could have seen, and may wait a moment for a standby."""

import os
import random
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import tls, wire
from support.admin import ask
from support.history import History
from support.processes import children, client_of_each_child, open_anew, wait_for_replacement
from support.routes import PORT, counted, explain, reaches, settled
from support.servers import (
    backends,
    paused_replay,
    replay_delay,
    sql,
    terminate,
    wait_for_event,
    wait_until,
)

SCHEMA = """
CREATE TABLE t AS SELECT 1 AS i;
CREATE TABLE counter AS SELECT 0 AS n;
CREATE TABLE other AS SELECT 0 AS n;
CREATE PROCEDURE bump_and(after text) LANGUAGE plpgsql AS
    'BEGIN UPDATE counter SET n = n + 1; COMMIT; EXECUTE after; END';
"""
BUMP = "UPDATE counter SET n = n + 1"
BLOCK = "SELECT pg_advisory_xact_lock(1)"
# It outlasts the proxy's cancel, and commits once the gate has closed. The server turns a cancel
# into two signals, and the outer block catches a second one that interrupts the inner handler.
STUBBORN = f"""DO 'BEGIN <<retry>> LOOP BEGIN
    LOOP BEGIN
        PERFORM pg_advisory_xact_lock(1); {BUMP}; EXIT retry;
    EXCEPTION WHEN query_canceled THEN END; END LOOP;
EXCEPTION WHEN query_canceled THEN END; END LOOP; END'"""
READ = "SELECT n, inet_server_port() FROM counter"
WHERE = "SELECT inet_server_port() FROM counter"


@pytest.fixture
def database(make_database):
    return make_database(SCHEMA)


@pytest.fixture
def gate(primary, database, connect):
    """A direct session that holds the lock which BLOCK waits for."""
    client = connect(primary)
    client.query("SELECT pg_advisory_lock(1)")
    return client


def warm(client, standby, *writes):
    """Runs each write, so that its names are known, and waits until reads are balanced again."""
    for write in writes:
        client.query(write)
    reaches(client, standby, WHERE)
    reaches(client, standby)


def read(client):
    ((n, port),) = client.query(READ)
    return int(n), int(port)


def committed(primary, database):
    return int(sql(primary, "SELECT n FROM counter", database)[0][0])


def extended(*texts):
    return b"".join(wire.statement(text) for text in texts) + wire.sync()


# What is sent and answered first, and then what commits BUMP but cannot yet send a reply.
UNANSWERED = {
    "one query": ([], wire.query(f"BEGIN; {BUMP}; COMMIT; {BLOCK}")),
    "commit and more": (["BEGIN", BUMP], wire.query(f"COMMIT; {BLOCK}")),
    "pipeline": ([], extended("BEGIN", BUMP, "COMMIT", BLOCK)),
    "pipeline after rollback": (
        ["BEGIN", "UPDATE other SET n = 1"],
        extended("ROLLBACK", BUMP, "COMMIT", BLOCK),
    ),
    "procedure": ([], wire.query(f"CALL bump_and('{BLOCK}')")),
    "do": ([], wire.query(f"DO 'BEGIN {BUMP}; COMMIT; PERFORM pg_advisory_xact_lock(1); END'")),
}


@pytest.mark.parametrize("mode", ["session", "transaction"])
@pytest.mark.parametrize("case", UNANSWERED)
def test_a_commit_counts_before_its_reply(
    make_proxy, primary, standby, database, connect, gate, case, mode
):
    proxy = make_proxy(backend_weight0=0, pool_mode=mode)
    writer, reader = connect(proxy), connect(proxy)
    before, unanswered = UNANSWERED[case]
    warm(reader, standby, BUMP, "UPDATE other SET n = 0")
    with paused_replay(standby):
        for text in before:
            writer.query(text)
        writer.send(unanswered)
        wait_for_event(primary, database, "advisory")
        assert read(reader) == (2, primary.port)
        gate.close()
        wire.check(writer.until_ready())
        assert read(reader) == (2, primary.port)
    reaches(reader, standby, WHERE)


def test_an_open_transaction_holds_back_no_read(make_proxy, standby, database, connect):
    proxy = make_proxy(backend_weight0=0, read_your_writes_wait=0)
    writer, reader = connect(proxy), connect(proxy)
    warm(reader, standby, BUMP)
    with paused_replay(standby):
        for text in ("BEGIN", BUMP, BUMP):
            writer.query(text)
            assert read(reader) == (1, standby.port)


def test_an_intent_holds_back_only_its_tables(make_proxy, primary, standby, database, connect):
    proxy = make_proxy(backend_weight0=0, read_your_writes_wait=0)
    writer, reader, blocker = connect(proxy), connect(proxy), connect(primary)
    warm(reader, standby, BUMP)
    with paused_replay(standby):
        blocker.query(f"BEGIN; {BUMP}")
        writer.send(wire.query(BUMP))
        wait_for_event(primary, database, "transactionid")
        assert explain(reader, READ)["reason"] == "read_your_writes"
        reaches(reader, standby)


@pytest.fixture
def check_late_commit(primary, standby, database, gate):
    """check_late_commit(reader, backend): lets its STUBBORN commit, which the reader must see."""

    def check(reader, backend):
        reaches(reader, standby, WHERE)  # by a fence
        with paused_replay(standby):
            gate.close()
            wait_until(lambda: committed(primary, database) == 2)
            assert read(reader) == (2, primary.port)
            wait_until(lambda: backend not in backends(primary, database))
            assert read(reader) == (2, primary.port)
        wait_until(lambda: explain(reader, READ)["reason"] == "balanced", "the intent to end")

    return check


@pytest.mark.parametrize("loss", ["child", "client"])
def test_a_write_whose_reply_is_lost_counts_until_its_backend_has_gone(
    make_proxy, primary, standby, database, connect, check_late_commit, loss
):
    proxy = make_proxy(backend_weight0=0, num_init_children=1)
    proxy.allow_deaths = loss == "child"
    writer = connect(proxy)
    warm(writer, standby, BUMP)
    writer.send(wire.query(STUBBORN))
    backend = wait_for_event(primary, database, "advisory")
    if loss == "child":
        (child,) = children(proxy).values()
        os.kill(child, signal.SIGKILL)
        wait_until(lambda: set(children(proxy).values()) - {child}, "another child")
    else:
        writer.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.drop()
    check_late_commit(connect(proxy), backend)


@pytest.fixture
def primary_with_tls(primary):
    with tls.switched_on(primary):
        yield primary


def test_the_end_of_a_tls_relay_is_not_the_end_of_a_write(
    make_proxy, primary_with_tls, standby, database, connect, check_late_commit
):
    primary = primary_with_tls
    pool = {"pool_mode": "transaction", "pool_size": 1, "client_stall_timeout": "100ms"}
    proxy = make_proxy(backend_weight0=0, **pool)
    proxy.allow_deaths = True
    writer, opener = client_of_each_child(proxy, lambda: connect(proxy))
    warm(writer, standby, BUMP)
    backend = open_anew(proxy, opener, primary)
    writer.send(wire.query(STUBBORN))
    assert wait_for_event(primary, database, "advisory") == backend
    # The client stalls, so its child closes the connection and waits for the backend to exit.
    writer.send(wire.query("SELECT 1")[:-2])
    writer.until_closed()
    relayer = children(proxy)["child 1"]
    os.kill(relayer, signal.SIGKILL)
    wait_for_replacement(proxy, "child 1", relayer)
    check_late_commit(connect(proxy), backend)


def test_an_intent_ends_when_its_backend_is_terminated(
    make_proxy, primary, standby, database, connect, gate
):
    proxy = make_proxy(backend_weight0=0, read_your_writes_wait=0)
    writer, reader = connect(proxy), connect(proxy)
    warm(reader, standby, BUMP)
    with paused_replay(standby):
        writer.send(wire.query(f"CALL bump_and('{BLOCK}')"))
        terminate(primary, f"pid = {wait_for_event(primary, database, 'advisory')}")
        writer.until_closed()
        assert read(reader) == (2, primary.port)
    reaches(reader, standby, WHERE)


@pytest.mark.parametrize("protocol", ["query", "extended"])
def test_a_read_waits_for_the_standby(make_proxy, standby, database, connect, protocol):
    client = connect(make_proxy(backend_weight0=0, read_your_writes_wait="1s"))
    warm(client, standby, BUMP)
    run = getattr(client, protocol)
    served = 0
    with replay_delay(standby, "20ms"):
        for n in range(2, 12):
            client.query(BUMP)
            ((seen, port),) = run(READ)
            assert int(seen) == n
            served += int(port) == standby.port
    # WAL that the primary has not flushed, such as a vacuum's, can make a wait run out.
    assert served >= 8


def test_without_a_wait_a_read_goes_to_the_primary(make_proxy, primary, standby, database, connect):
    client = connect(make_proxy(backend_weight0=0, read_your_writes_wait=0))
    warm(client, standby, BUMP)
    with paused_replay(standby):
        client.query(BUMP)
        assert read(client) == (2, primary.port)


def test_a_wait_runs_out(make_proxy, primary, standby, database, connect):
    client = connect(make_proxy(backend_weight0=0, read_your_writes_wait="50ms"))
    warm(client, standby, BUMP)
    held = counted(client, "read_your_writes")
    with paused_replay(standby):
        client.query(BUMP)
        assert [read(client) for _ in range(20)] == [(2, primary.port)] * 20
    assert counted(client, "read_your_writes") == held + 20


def test_a_waiting_read_can_be_cancelled_or_left(make_proxy, primary, standby, database, connect):
    proxy = make_proxy(backend_weight0=0, read_your_writes_wait="1s")
    client, leaver = connect(proxy), connect(proxy)

    def cancelled():
        warm(client, standby)
        with paused_replay(standby):
            client.query(BUMP)
            client.send(wire.query(READ))
            client.cancel()
            return wire.sqlstates(client.until_ready()) == ["57014"]

    wait_until(cancelled, "a cancel to find the read waiting")
    warm(client, standby)
    with paused_replay(standby):
        client.query(BUMP)
        leaver.send(wire.query(READ))
        leaver.drop()
        assert read(client) == (committed(primary, database), primary.port)


def test_a_queue_for_the_standby_keeps_no_read_from_the_primary(
    make_proxy, primary, standby, database, connect
):
    """A fence is put off while clients queue for connections, but not until the queue moves."""
    settings = {"pool_mode": "transaction", "pool_size": 1, "num_init_children": 1}
    proxy = make_proxy(backend_weight0=0, read_your_writes_wait="50ms", **settings)
    client, sleeper, *queued = (connect(proxy) for _ in range(6))
    slow = "/*LOAD BALANCE*/ SELECT pg_sleep(60) FROM t"
    warm(client, standby, BUMP)
    settled(client, slow)
    sleeper.send(wire.query(slow))
    wait_for_event(standby, database, "PgSleep")
    for other in queued:
        other.send(wire.query(PORT))
    wait_until(lambda: sum(row["state"] == "waiting" for row in ask(proxy, "clients")) == 4)
    with paused_replay(standby):
        client.query(BUMP)
        assert read(client) == (2, primary.port)
    sleeper.cancel()
    for other in queued:
        assert wire.rows(wire.check(other.until_ready())) == [(str(standby.port),)]


def test_a_read_behind_a_waiting_one_has_its_own_horizon(
    make_proxy, primary, standby, database, connect
):
    proxy = make_proxy(backend_weight0=0, read_your_writes_wait="1s")
    writer, reader = connect(proxy), connect(proxy)
    warm(reader, standby, BUMP)
    with replay_delay(standby, "50ms"):
        for n in range(3, 13, 2):
            writer.query(BUMP)
            reader.send(wire.query(READ))
            writer.query(BUMP)
            reader.send(wire.query(READ))
            first, second = wire.rows(wire.check(reader.until_ready(2)))
            assert int(first[0]) >= n - 1
            assert int(second[0]) == n


def test_updates_under_a_lock_are_not_lost(make_proxy, primary, standby, database, connect):
    proxy = make_proxy(backend_weight0=0)
    warm(connect(proxy), standby, BUMP)

    def run(_):
        locker, reader = connect(proxy), connect(proxy)
        for _ in range(25):
            locker.query(f"BEGIN; {BLOCK}")
            locker.query(f"UPDATE counter SET n = {read(reader)[0] + 1}")
            locker.query("COMMIT; SELECT pg_sleep(0.02)")

    with replay_delay(standby, "30ms"), ThreadPoolExecutor(2) as pool:
        list(pool.map(run, range(2)))
    assert committed(primary, database) == 51


@pytest.mark.parametrize(
    ("delay", "wait", "clients"),
    [
        ("0", "2ms", 4),
        ("10ms", "2ms", 4),
        ("10ms", "100ms", 4),
        pytest.param("0", "20ms", 30, marks=pytest.mark.slow),
        pytest.param("10ms", "100ms", 30, marks=pytest.mark.slow),
    ],
)
def test_history(make_proxy, primary, standby, make_database, delay, wait, clients):
    proxy = make_proxy(backend_weight0=0, pool_mode="transaction", read_your_writes_wait=wait)
    proxy.allow_deaths = True
    history = History(primary, make_database(History.SCHEMA), [proxy] * clients, [proxy] * clients)
    with replay_delay(standby, delay), history:
        for _ in range(3):
            history.wait_for_progress(standby)
            victim = random.choice(list(wait_until(lambda: children(proxy)).values()))
            os.kill(victim, signal.SIGKILL)
        history.wait_for_progress(standby)
    assert history.stale() == []
