"""Limits hold over all children together, and waiting is fair and bounded."""

import select
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wire
from support.passwords import reload
from support.routes import known
from support.servers import BACKEND_PID, OBSERVER, backends, try_login, wait_for_event, wait_until

HOLD = "BEGIN; SELECT txid_current()"
# With one client to a child, the clients of a test are in different processes.
APART = {"num_init_children": 8, "clients_per_child": 1}


@pytest.fixture
def make_pool(make_proxy, primary):
    shared = {"pool_mode": "transaction", "pool_size": 1}
    return lambda nodes=(primary,), **settings: make_proxy(nodes, **{**shared, **settings})


def test_one_connection_serves_64_clients_of_8_children(
    make_pool, relay, database, make_role, connect
):
    role = make_role("LOGIN CONNECTION LIMIT 1")  # The server itself would refuse a second.
    proxy = make_pool([relay], num_init_children=8, clients_per_child=8)
    before = relay.logins
    clients = [connect(proxy, user=role) for _ in range(64)]
    finished = []

    def work(n):
        try:
            seen = [clients[n].extended(f"SELECT $1::int, ({BACKEND_PID})", n) for _ in range(12)]
        finally:
            finished.append(n)
        while len(finished) < 64:  # Those who are done go on competing with the rest.
            clients[n].query("SELECT 1")
        assert {echo for ((echo, _),) in seen} == {str(n)}
        return {pid for ((_, pid),) in seen}

    with ThreadPoolExecutor(64) as threads:
        assert len(set().union(*threads.map(work, range(64)))) == 1
    assert relay.logins - before == 1, "a handover cost a login"


@pytest.mark.parametrize("settings", [{"num_init_children": 1}, APART], ids=["together", "apart"])
def test_first_come_first_served(make_pool, database, connect, settings):
    proxy = make_pool(**settings)
    holder, *waiters = (connect(proxy) for _ in range(6))
    holder.query("CREATE SEQUENCE seq")
    holder.query(HOLD)
    for waiter in waiters:
        waiter.send(wire.query("SELECT nextval('seq')"))
        assert not waiter.readable(0.08)
    holder.query("COMMIT")
    assert [wire.rows(w.until_ready())[0][0] for w in waiters] == list("12345")


def test_query_wait_timeout(make_pool, connect):
    proxy = make_pool(**APART)
    holder, waiter = connect(proxy), connect(proxy)
    holder.query(HOLD)
    reload(proxy, query_wait_timeout="300ms")
    simple = waiter.exchange(wire.query("SELECT 1"))
    extended = waiter.exchange(wire.statement("SELECT 1") * 2, wire.sync())
    for replies in (simple, extended):
        assert wire.kinds(replies) == "EZ"
        assert (replies[0].fields["S"], replies[0].sqlstate) == ("ERROR", "53300")
    reload(proxy, query_wait_timeout=None)
    holder.query("COMMIT")
    assert waiter.value("SELECT 2") == "2"


@pytest.mark.parametrize("limit", ["100ms", "400ms"])
def test_each_of_several_waits_times_out(make_pool, connect, limit):
    proxy = make_pool(num_init_children=1)
    holder, leaver, *waiters = (connect(proxy) for _ in range(5))
    holder.query(HOLD)
    reload(proxy, query_wait_timeout=limit)
    for client in (leaver, *waiters):
        client.send(wire.query("SELECT 1"))
        client.readable(0.02)  # Each wait has a deadline of its own.
    leaver.drop()
    for _ in range(2):
        for waiter in waiters:
            assert wire.sqlstates(waiter.until_ready()) == ["53300"]
            waiter.send(wire.query("SELECT 1"))


def test_login_waits_for_a_slot_and_times_out(make_pool, database, connect):
    proxy = make_pool(max_node_connections=1)
    connect(proxy).query(HOLD)
    reload(proxy, query_wait_timeout="300ms")
    with pytest.raises(wire.ServerError, match="FATAL 53300"):
        connect(proxy, "template1")


def test_waiter_can_cancel_or_leave(make_pool, database, connect):
    proxy = make_pool(**APART)
    holder, canceller, leaver, patient = (connect(proxy) for _ in range(4))
    holder.query("CREATE TABLE t (i int)")
    holder.query(HOLD)
    for n, client in enumerate((canceller, leaver, patient)):
        client.send(wire.query(f"INSERT INTO t VALUES ({n})" if n != 1 else "SELECT 1"))
        assert not client.readable(0.08)
    leaver.drop()
    canceller.cancel()
    assert wire.sqlstates(canceller.until_ready()) == ["57014"]
    holder.query("COMMIT")
    wire.check(patient.until_ready())
    assert canceller.query("TABLE t") == [("2",)]


def test_pool_size_in_session_mode(make_pool, connect):
    proxy = make_pool(pool_mode="session", **APART)
    first = connect(proxy)
    pid = first.value(BACKEND_PID)
    second = connect(proxy, login=False)
    second.send(wire.startup(second.params), wire.query(BACKEND_PID))
    assert first.value(BACKEND_PID) == pid
    first.close()
    assert wire.rows(second.until_ready(2)) == [(pid,)]


def test_pool_grows_to_its_size_and_no_further(make_pool, primary, database, connect):
    proxy = make_pool(pool_size=3, **APART)
    *holders, waiter = (connect(proxy) for _ in range(4))
    for holder in holders:
        holder.query(HOLD)
    waiter.send(wire.query("SELECT 1"))
    assert not waiter.readable(0.2)
    assert len(backends(primary, database)) == 3
    holders[1].query("COMMIT")
    assert wire.rows(waiter.until_ready()) == [("1",)]


def test_slot_is_free_only_when_the_server_has_let_go(make_pool, primary, database, connect):
    proxy = make_pool(**APART)
    holder = connect(primary, application_name=OBSERVER)
    leaver, successor = connect(proxy), connect(proxy)
    holder.query("SELECT pg_advisory_lock(1)")
    leaver.send(wire.query("BEGIN; SELECT pg_advisory_xact_lock(1)"))
    wait_for_event(primary, database, "advisory")
    leaver.drop()
    successor.send(wire.query(HOLD))
    successor.readable(0.3)
    assert len(backends(primary, database)) <= 1
    holder.close()
    wire.check(successor.until_ready())


def test_min_pool_size(make_pool, primary, database, connect):
    proxy = make_pool(pool_size=5, min_pool_size=3, connection_life_time="200ms", **APART)
    clients = [connect(proxy) for _ in range(5)]
    wait_until(lambda: len(backends(primary, database)) == 3)
    for client in clients:
        client.query(HOLD)
    for client in clients:
        client.query("COMMIT")
    wait_until(lambda: len(backends(primary, database)) == 3)
    assert not clients[0].readable(0.5)
    wait_until(lambda: len(backends(primary, database)) == 3)


def test_idle_connections_give_way_at_the_nodes_bound(
    make_pool, primary, database, make_role, connect
):
    proxy = make_pool(pool_size=5, max_node_connections=2, **APART)
    pools = [[connect(proxy, user=role) for _ in range(2)] for role in (make_role(), make_role())]
    for pair in pools * 2:
        for client in pair:
            client.query(HOLD)
        assert len(backends(primary, database)) == 2
        for client in pair:
            client.query("COMMIT")
    pools[0][0].query(HOLD)
    pools[1][0].query(HOLD)
    pools[1][1].send(wire.query("SELECT 1"))
    assert not pools[1][1].readable(0.2)
    pools[0][0].query("COMMIT")
    assert wire.rows(pools[1][1].until_ready()) == [("1",)]


def test_burst_of_clients_is_no_burst_of_logins(make_pool, relay, connect):
    proxy = make_pool([relay], pool_size=50)
    clients = [connect(proxy, login=False) for _ in range(100)]
    for client in clients:
        client.send_startup()
    for client in clients:
        wire.check(client.read_greeting())
    assert relay.logins <= 10


@pytest.mark.parametrize("params", [{}, {"application_name": "app", "DateStyle": "German"}])
def test_warm_login_needs_no_round_trip(make_pool, relay, connect, params):
    proxy = make_pool([relay], num_init_children=1)
    first = connect(proxy, **params)
    first.query("SELECT 1")
    first.query("")  # Whatever the proxy had to add is behind us now.
    relay.requests.clear()
    for _ in range(10):
        assert connect(proxy, **params).parameters == first.parameters
    assert relay.requests == []


def test_max_client_conn(make_pool, connect):
    proxy = make_pool(max_client_conn=3, wait=False, **APART)
    clients = [connect(proxy) for _ in range(3)]
    for _ in range(10):
        assert try_login(proxy) == "53300"
    assert [client.value("SELECT 1") for client in clients] == ["1"] * 3
    clients[0].drop()
    wait_until(lambda: try_login(proxy) is None)


@pytest.mark.parametrize(
    ("settings", "bound"),
    [
        ({"pool_mode": "transaction"}, 20),
        ({"pool_mode": "transaction", "pool_size": 0, "max_pool": 3}, 6),
        ({"pool_mode": "transaction", "pool_size": 0}, 27),
    ],
    ids=["pool_size", "max_pool", "share_of_the_server"],
)
def test_default_bounds(make_cluster, make_proxy, connect, settings, bound):
    server = make_cluster(0, max_connections=33, superuser_reserved_connections=3).primary
    proxy = make_proxy([server], query_wait_timeout="1s", **settings)
    clients = [connect(proxy) for _ in range(bound + 1)]
    for client in clients[:bound]:
        client.query(HOLD)
    assert clients[bound].error(HOLD) == "53300"


def test_shortest_lifetime_still_serves(make_pool, connect):
    client = connect(make_pool(server_lifetime="1ms"))
    assert client.value(BACKEND_PID) != client.value(BACKEND_PID)


def test_connection_moves_only_once_its_output_is_written(
    make_pool, relay, primary, database, connect
):
    proxy = make_pool([relay], **APART)
    holder, copier, successor = connect(primary), connect(proxy), connect(proxy)
    holder.query(
        "CREATE FUNCTION slow() RETURNS bool LANGUAGE sql"
        " AS 'SELECT pg_advisory_xact_lock(1) IS NULL'; CREATE TABLE t (s text CHECK (slow()))"
    )
    holder.query("SELECT pg_advisory_lock(1)")
    known(copier, "TABLE t")  # No look-up will be due after the COPY.
    copier.send(wire.query("COPY t FROM STDIN"), wire.copy_data("refused\n"))
    wait_for_event(primary, database, "advisory")
    relay.requests_pass.clear()
    while select.select([], [copier.sock], [], 0.2)[1]:
        copier.send(wire.copy_data("late\n" * 1000))
    holder.close()
    assert wire.sqlstates(copier.until_ready()) == ["23514"]
    successor.send(wire.query("SELECT 1"))
    assert not successor.readable(0.2)
    relay.requests_pass.set()
    assert wire.rows(wire.check(successor.until_ready())) == [("1",)]


@pytest.mark.parametrize("bound", ["pool_size", "max_node_connections"])
def test_idle_connections_give_way_to_a_dedicated_one(make_pool, connect, bound):
    proxy = make_pool(**{"pool_size": 0, bound: 2, "query_wait_timeout": "5s", **APART})
    clients = [connect(proxy) for _ in range(2)]
    for statement in (HOLD, "COMMIT"):
        for client in clients:
            client.query(statement)
    assert connect(proxy, session_preload_libraries="plpgsql").value("SELECT 1") == "1"
