"""Limits that rules set for a database or a user, and fair shares at a bound."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from support import wire
from support.admin import ask, client_row, counter, metrics, wait_for_state, with_http
from support.faults import frozen
from support.passwords import reload
from support.processes import children, established, owners, pgproxy
from support.servers import (
    backends,
    fatal_sqlstate,
    sql,
    try_login,
    wait_until,
)

HOLD = "BEGIN; SELECT txid_current()"
# With one client to a child, the clients of a test are in different processes.
APART = {"num_init_children": 8, "clients_per_child": 1}


def write_rules(proxy, *rules):
    """JSON is YAML."""
    proxy.configure({"rules_file": proxy.write_file("rules.yaml", json.dumps({"rules": rules}))})


@pytest.fixture
def limited(make_proxy, primary):
    """limited(*rules, nodes=[primary], **settings): a proxy in transaction mode."""

    def make(*rules, nodes=(primary,), **settings):
        proxy = make_proxy(nodes, start=False, **{"pool_mode": "transaction", **settings})
        write_rules(proxy, *rules)
        proxy.start()
        proxy.wait_for_nodes()
        return proxy

    return make


def refusal(client, text="SELECT 1"):
    with pytest.raises(wire.ServerError) as raised:
        client.query(text)
    return raised.value.fields


@contextmanager
def looping(clients, text):
    """Inside, each client runs the statement over and over. Gives how often each has."""
    stop, counts = threading.Event(), [0] * len(clients)

    def work(n):
        while not stop.is_set():
            clients[n].query(text)
            counts[n] += 1

    with ThreadPoolExecutor(len(clients)) as threads:
        running = [threads.submit(work, n) for n in range(len(clients))]
        try:
            yield counts
        finally:
            stop.set()
        for each in running:
            each.result()


def test_listeners_do_not_starve_the_pool(limited, primary, database, connect):
    proxy = limited(pool_size=2, pinned_pool_size=6, query_wait_timeout="1s", num_init_children=3)
    listeners = [connect(proxy) for _ in range(6)]
    for listener in listeners:
        listener.query("LISTEN jobs")
    *workers, waiter = (connect(proxy) for _ in range(3))
    for worker in workers:
        worker.query(HOLD)
    assert waiter.error("SELECT 1") == "53300"
    assert len(backends(primary, database)) == 8
    (pool,) = (row for row in ask(proxy, "pools") if row["database"] == database)
    assert (pool["connections"], pool["pinned"]) == (8, 6)
    workers[0].query("NOTIFY jobs; COMMIT")
    for listener in listeners:
        assert wire.kinds([listener.recv()]) == "A"
        listener.query("UNLISTEN *")
    wait_until(lambda: len(backends(primary, database)) == 2)


def test_children_close_no_more_than_the_excess_between_them(limited, primary, database, connect):
    proxy = limited(pool_size=8, **APART)
    clients = [connect(proxy) for _ in range(8)]
    for client in clients:
        client.query(HOLD)
    for client in clients:
        client.query("COMMIT")
    sessions = f"SELECT client_port FROM pg_stat_activity WHERE datname = '{database}'"
    ports = {int(port) for (port,) in sql(primary, sessions)}

    def unclosed():
        return len(ports & {local for local, remote, _ in established() if remote == primary.port})

    assert unclosed() == 8
    # A connection that is closing then stays in the count for every child to see.
    with frozen(*backends(primary, database)):
        for size in (7, 6, 5, 4):
            proxy.configure({"pool_size": size})
            proxy.reload()
            wait_until(lambda size=size: unclosed() <= size)
            assert unclosed() == size


def test_timeout_names_the_pins_and_their_holders(make_proxy, primary, database, connect):
    settings = {"pool_mode": "transaction", "pool_size": 2, "pinned_pool_size": 1, **APART}
    proxy = with_http(make_proxy, [primary], **settings)
    waiter, *holders = (connect(proxy, application_name="worker") for _ in range(4))
    holders[0].query("LISTEN jobs")
    holders[0].query("SELECT 1")
    holders[1].query("SELECT pg_advisory_lock(7)")
    holders[2].query(HOLD)
    reload(proxy, query_wait_timeout="500ms")
    fields = refusal(waiter)
    assert fields["D"].endswith("of the pool stayed busy: 2 pinned, 1 idle in transaction.")
    assert "pinned by advisory_lock,listen" in fields["H"]
    assert "pinned_pool_size" in fields["H"]
    line = proxy.wait_for_log(r"a wait of user .* timed out.*")[0]
    assert f'client {holders[0].pid} (user "postgres", database "{database}"' in line
    assert "pinned by listen" in line
    row = client_row(proxy, holders[0])
    assert (row["pinned_by"], row["pinned_at"]) == ("listen", "LISTEN jobs")
    seen = metrics(proxy)
    assert (seen["wait_timeouts_total"], seen["wait_timeouts_behind_pins_total"]) == (1, 1)


def test_failed_logins_are_logged_and_counted(limited, make_role, connect):
    role = make_role()
    proxy = limited({"match": {"user": role}, "max_user_client_connections": 1})
    connect(proxy, user=role)
    assert try_login(proxy, user="nobody") == "28000"
    assert try_login(proxy, "nowhere") == "3D000"
    assert try_login(proxy, user=role) == "53300"
    for user, database in [("nobody", "postgres"), ("postgres", "nowhere"), (role, "postgres")]:
        proxy.wait_for_log(f'login of user "{user}" to database "{database}" from 127')
    names = ["login_failures", "login_denials", "logins_at_limit"]
    assert [counter(proxy, name) for name in names] == [3, 1, 1]


@pytest.fixture(params=["db", "user"])
def tenant(request, make_database, make_role):
    """A kind of tenant, a rule's match for one, two of its pools, and a pool of another."""
    role, database = make_role(), make_database()
    if request.param == "db":
        pools = [(database, role), (database, make_role()), ("postgres", role)]
        return "db", {"database": database}, pools
    return "user", {"user": role}, [(database, role), ("postgres", role), (database, make_role())]


def test_limit_on_clients(limited, tenant, connect):
    kind, match, (first, second, outside) = tenant
    proxy = limited({"match": match, f"max_{kind}_client_connections": 3}, **APART)
    proxy.allow_deaths = True
    clients = [connect(proxy, *pool) for pool in (first, second, first)]
    assert [try_login(proxy, *pool) for pool in (first, second, outside)] == ["53300"] * 2 + [None]
    clients.pop().close()
    wait_until(lambda: try_login(proxy, *second) is None)
    os.kill(children(proxy)[owners(proxy, clients)[0]], signal.SIGKILL)
    wait_until(lambda: sum(row["database"] != "" for row in ask(proxy, "clients")) == 1)
    for pool in (first, second):
        connect(proxy, *pool)
    assert try_login(proxy, *first) == "53300"


def test_limit_on_connections(limited, tenant, connect):
    kind, match, (first, second, outside) = tenant
    rule = {"match": match, f"max_{kind}_connections": 2, "query_wait_timeout": "1500ms"}
    proxy = limited(rule, **APART)
    ones, others = ([connect(proxy, *pool) for _ in range(2)] for pool in (first, second))
    for client in ones:
        client.query(HOLD)
    connect(proxy, *outside).query(HOLD)
    assert f"max_{kind}_connections" in refusal(others[0])["H"]
    others[0].send(wire.query(HOLD))
    ones[0].query("COMMIT")
    wire.check(others[0].until_ready())


def test_limit_on_waiting_clients(limited, tenant, connect):
    kind, match, (first, second, _) = tenant
    proxy = limited({"match": match, f"max_{kind}_waiting_clients": 2}, pool_size=1, **APART)
    holders, waiters = ([connect(proxy, *pool) for pool in (first, second)] for _ in range(2))
    more = connect(proxy, *first)
    for _ in range(2):  # Those who have been served no longer count.
        for holder in holders:
            holder.query(HOLD)
        for waiter in waiters:
            waiter.send(wire.query("SELECT 1"))
            wait_for_state(proxy, waiter, "waiting")
            assert not waiter.readable(0.1)
        assert f"max_{kind}_waiting_clients" in refusal(more)["D"]
        for holder, waiter in zip(holders, waiters, strict=True):
            holder.query("COMMIT")
            wire.check(waiter.until_ready())
    assert counter(proxy, "wait_refusals") == 2


def test_reload_lowers_and_adds_limits(limited, primary, database, connect):
    proxy = limited()
    clients = [connect(proxy) for _ in range(4)]
    for statement in (HOLD, "COMMIT"):
        for client in clients:
            client.query(statement)
    clients[0].query(HOLD)
    limits = {"max_db_connections": 2, "max_db_client_connections": 2}
    write_rules(proxy, {"match": {"database": database}, "idle_transaction_timeout": 1, **limits})
    proxy.reload()
    assert fatal_sqlstate(clients[0]) == "25P03"
    assert try_login(proxy, database) == "53300"
    wait_until(lambda: len(backends(primary, database)) <= 2)
    assert [client.value("SELECT 1") for client in clients[1:]] == ["1"] * 3


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_read_at_the_limit_uses_the_primary(limited, cluster, database, connect, mode):
    rule = {"match": {"database": database}, "max_db_connections": 1}
    client = connect(limited(rule, nodes=cluster.servers, backend_weight0=0, pool_mode=mode))
    for text in ("SELECT 1", HOLD, "SELECT 1", "COMMIT", "SELECT 1"):
        client.query(text)
    assert sum(len(backends(server, database)) for server in cluster.servers) == 1


@pytest.mark.parametrize("bound", ["node", "database"])
def test_flooding_tenant_gets_only_its_share(limited, primary, database, make_role, connect, bound):
    rule = {"match": {"database": database}, "max_db_connections": 6 if bound == "database" else 0}
    proxy = limited(rule, max_node_connections=6 if bound == "node" else 0, clients_per_child=20)
    flooder, modest = make_role(), make_role()
    crowd = [connect(proxy, user=flooder) for _ in range(30)]
    few = [connect(proxy, user=modest) for _ in range(6)]

    def shares():
        return [len(backends(primary, database, f"usename = '{u}'")) for u in (flooder, modest)]

    with looping(crowd, "SELECT pg_sleep(0.05)"):
        wait_until(lambda: shares() == [6, 0], "all connections for the only tenant")
        # By order of arrival alone, 6 of 36 clients would get one connection.
        with looping(few, "SELECT pg_sleep(0.05)") as counts:
            wait_until(lambda: shares() == [3, 3], "equal shares")
            settled, before = backends(primary, database), sum(counts)
            wait_until(lambda: sum(counts) > before + 30)
            assert sorted(backends(primary, database)) == sorted(settled)


def make_users(primary, prefix, count):
    names = [f"{prefix}_{n}" for n in range(count)]
    sql(primary, "; ".join(f"CREATE ROLE {name} LOGIN" for name in names))
    return names


@pytest.mark.parametrize(
    ("users", "bound"), [(100, 5), pytest.param(5000, 50, marks=pytest.mark.slow)]
)
@pytest.mark.timeout(400)
def test_more_users_than_connections(limited, primary, database, connect, users, bound):
    proxy = limited(max_node_connections=bound, query_wait_timeout=0, max_client_conn=users + 10)
    clients = [connect(proxy, user=name) for name in make_users(primary, database, users)]
    for client in clients:
        client.send(wire.query("SELECT session_user"))
    for client in clients:
        assert wire.rows(wire.check(client.until_ready())) == [(client.params["user"],)]
    assert sum(row["connections"] for row in ask(proxy, "pools")) <= bound


@pytest.mark.parametrize("fast", [False, True])
def test_query_timeout(limited, cluster, database, make_role, connect, fast):
    role = make_role()
    rule = {"match": {"user": role}, "query_timeout": "400ms"}
    proxy = limited(rule, nodes=cluster.servers, auto_prepare=fast, read_batching=fast)
    client = connect(proxy, user=role)
    client.query("SET statement_timeout = 0")
    assert "query_timeout" in refusal(client, "SELECT pg_sleep(60)")["M"]
    long_read = wire.statement("SELECT count(*) FROM pg_proc a, pg_proc b, pg_proc c")
    assert wire.sqlstates(client.exchange(long_read, wire.sync())) == ["57014"]
    client.query("BEGIN; SAVEPOINT s")
    assert client.error("SELECT pg_sleep(60)") == "57014"
    client.query("ROLLBACK TO s; COMMIT")
    assert counter(proxy, "query_timeouts") == 3
    connect(proxy).query("SELECT pg_sleep(0.5)")


def test_each_pipelined_query_has_its_own_time(limited, connect):
    client = connect(limited({"query_timeout": "800ms", "transaction_timeout": "800ms"}))
    wire.check(client.exchange(wire.query("BEGIN; SELECT pg_sleep(0.1); COMMIT") * 10, ready=10))


@pytest.mark.slow
def test_query_timeout_leaves_a_hidden_commit_hidden(limited, make_cluster, connect):
    server = make_cluster(0).primary
    sql(server, "CREATE TABLE t (i int)")
    server.configure({"synchronous_standby_names": "absent"})
    server.reload()
    wait_until(lambda: sql(server, "SHOW synchronous_standby_names") == [("absent",)])
    client = connect(limited({"query_timeout": "1s"}, nodes=[server]))
    client.send(wire.query("INSERT INTO t VALUES (1)"))
    assert fatal_sqlstate(client) == "57P01"
    assert sql(server, "TABLE t") == []


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_transaction_timeouts(limited, primary, database, connect, mode):
    rule = {"idle_transaction_timeout": "500ms", "transaction_timeout": "1200ms"}
    proxy = limited(rule, pool_mode=mode)
    sql(primary, "CREATE TABLE t (i int)", database)
    outside, idle, begun, busy = (connect(proxy) for _ in range(4))
    outside.query(HOLD + "; COMMIT")
    idle.query("BEGIN; INSERT INTO t VALUES (1)")
    begun.query("BEGIN")
    busy.query("BEGIN; INSERT INTO t VALUES (2)")
    busy.send(wire.query("SELECT pg_sleep(60)"))
    assert [fatal_sqlstate(c) for c in (idle, begun, busy)] == ["25P03", "25P03", "25P04"]
    assert outside.query("BEGIN; LOCK t; TABLE t; COMMIT") == []
    assert counter(proxy, "transaction_timeouts") == 3


@pytest.mark.parametrize(
    "opening",
    [
        wire.query("BEGIN"),
        wire.query("BEGIN; INSERT INTO t VALUES (2)"),
        wire.query("BEGIN; SELECT 1 / 0"),
        wire.statement("BEGIN") + wire.statement("INSERT INTO t VALUES (2)") + wire.sync(),
    ],
    ids=["alone", "with_a_write", "failed", "extended"],
)
def test_statement_mode(limited, database, connect, opening):
    proxy = limited({"match": {"database": database}, "pool_mode": "statement"}, pool_size=1)
    client, other = connect(proxy), connect(proxy)
    client.query("CREATE TABLE t (i int)")
    other.query("BEGIN; INSERT INTO t VALUES (1); COMMIT")
    assert client_row(proxy, client)["mode"] == "statement"
    client.send(opening)
    replies = client.until_closed()
    assert "Z" not in wire.kinds(replies)
    assert "pool_mode = statement" in replies[-1].fields["M"]
    assert other.query("TABLE t") == [("1",)]


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ({"match": {"user": "u"}, "max_db_connections": 1}, "only on the database"),
        ({"match": {"database": "d"}, "max_user_waiting_clients": 1}, "only on the user"),
        ({"match": {"statement": "s"}, "query_timeout": 1}, "only on the database and the user"),
        ({"max_user_connections": -1}, "invalid max_user_connections"),
        ({"transaction_timeout": "soon"}, "invalid transaction_timeout"),
        ({"query_timeout": [1]}, "query_timeout needs a single value"),
        ({"max_db_conections": 1}, 'the nearest is "max_db_connections"'),
    ],
)
def test_bad_limit_is_refused(tmp_path, rule, complaint):
    (tmp_path / "rules.yaml").write_text(json.dumps({"rules": [rule]}))
    (tmp_path / "pgproxy.conf").write_text("backend_hostname0 = 127.0.0.1\nrules_file = rules.yaml")
    done = pgproxy("--check", "-f", tmp_path / "pgproxy.conf")
    assert done.returncode != 0
    assert complaint in done.stderr


def test_frozen_child_is_replaced(limited, database, connect):
    proxy = limited(pool_size=1, child_hang_timeout="2s", **APART)
    proxy.allow_deaths = True
    holder, other = connect(proxy), connect(proxy)
    holder.query(HOLD + "; COMMIT")
    before = children(proxy)
    (name,) = owners(proxy, [holder])
    os.kill(before.pop(name), signal.SIGSTOP)
    assert other.value("SELECT 1") == "1"
    proxy.wait_for_log(f"{name} .* has not answered within child_hang_timeout")
    wait_until(lambda: name in children(proxy))
    assert before.items() <= children(proxy).items()
