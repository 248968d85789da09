"""The relation cache: how often names are looked up, and when an answer stops counting."""

import os
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wire
from support.admin import ask
from support.routes import PORT, counted, explain, reaches, settled
from support.servers import (
    SMALL_QUARANTINE,
    backends,
    catch_up,
    literal,
    sql,
    wait_for_event,
    wait_until,
)

SCHEMA = """
CREATE TABLE t AS SELECT 1 AS i;
CREATE UNLOGGED TABLE scratch (i int);
CREATE VIEW v AS TABLE t;
CREATE FUNCTION f() RETURNS int STABLE LANGUAGE sql AS 'SELECT 1';
"""

LOCKING = """
CREATE FUNCTION take() RETURNS bool LANGUAGE sql AS 'SELECT pg_try_advisory_lock(7)';
CREATE FUNCTION outer_take() RETURNS bool LANGUAGE plpgsql AS 'BEGIN RETURN take(); END';
CREATE VIEW taking AS SELECT pg_try_advisory_lock(7);
CREATE FUNCTION on_insert() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM take(); RETURN NULL; END';
CREATE TABLE triggered (i int);
CREATE TRIGGER locks AFTER INSERT ON triggered EXECUTE FUNCTION on_insert();
CREATE TABLE defaulted (b bool DEFAULT take());
"""


@pytest.fixture
def database(make_database):
    return make_database(SCHEMA)


@pytest.fixture
def lookups(primary, database):
    """lookups(column): the server's own total over the look-ups in the test's database."""

    def total(column="calls"):
        ((value,),) = sql(
            primary,
            f"SELECT coalesce(sum({column}), 0) FROM pg_stat_statements"
            " JOIN pg_database d ON d.oid = dbid"
            f" WHERE datname = {literal(database)} AND query LIKE '%pgproxy relation cache%'",
        )
        return float(value)

    return total


@pytest.mark.parametrize("shared", [True, False])
def test_a_name_is_looked_up_once(make_proxy, standby, database, connect, lookups, shared):
    proxy = make_proxy(
        backend_weight0=0, num_init_children=4, clients_per_child=1, enable_shared_relcache=shared
    )
    clients = [connect(proxy) for _ in range(4)]
    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(lambda client: reaches(client, standby), clients))
    assert lookups() == 1 if shared else 1 < lookups() <= 4


def test_a_look_up_suits_any_session(
    make_proxy, primary, make_role, database, connect, lookups, server_version
):
    role = make_role()
    sql(primary, f"GRANT SELECT ON t, v TO {role}", database)
    settings = "-c jit=on -c standard_conforming_strings=off -c search_path=public,pg_catalog"
    client = connect(make_proxy(backend_weight0=0), user=role, options=settings)
    client.query("TABLE v")
    assert settled(client, "TABLE v")["role"] == "standby"
    assert lookups() == 1
    if server_version >= 15:  # where pg_stat_statements began to count them
        assert lookups("jit_functions") == 0
    assert client.value("SHOW search_path") == "public,pg_catalog"


def test_ddl_through_the_proxy_counts_at_its_commit(make_proxy, standby, database, connect):
    proxy = make_proxy(backend_weight0=0, relcache_expire=0)
    reader, owner = connect(proxy), connect(proxy)
    reaches(reader, standby, "SELECT inet_server_port() FROM t, f()")
    owner.query("BEGIN")
    owner.query("ALTER FUNCTION f() VOLATILE")
    reader.query("SELECT f()")
    assert settled(reader, "SELECT f()")["role"] == "standby"
    owner.query("COMMIT")
    reader.query("SELECT f()")
    assert settled(reader, "SELECT f()")["reason"] == "volatile_function"
    owner.query("ALTER TABLE t SET UNLOGGED")
    assert [reader.value("TABLE t") for _ in range(3)] == ["1"] * 3
    assert counted(reader, "retry") == 0


def test_other_ddl_counts_once_the_entry_expires(make_proxy, primary, database, connect):
    client = connect(make_proxy(backend_weight0=0, relcache_expire="300ms"))
    client.query("TABLE v")
    sql(primary, "CREATE OR REPLACE VIEW v AS TABLE scratch", database)

    def noticed():
        client.query("TABLE v")
        return explain(client, "TABLE v")["reason"] == "unlogged_table"

    wait_until(noticed)


def test_renewal_keeps_steady_reads_balanced(make_proxy, standby, database, connect, lookups):
    client = connect(make_proxy(backend_weight0=0, relcache_expire="1s"))
    reaches(client, standby)

    def mostly_on_the_standby():
        """The client that begins a renewal reads on the primary for as long as that takes."""
        first, seen = lookups(), []
        while lookups() < first + 3:
            seen += [client.value(PORT) for _ in range(50)]
        return seen.count(str(standby.port)) > 0.9 * len(seen)

    wait_until(mostly_on_the_standby, "three renewals with nine reads in ten on the standby")


@pytest.mark.parametrize("env", [None, {"PGPROXY_TEST_WEAK_HASH": "1"}], ids=["plain", "colliding"])
def test_a_full_cache_evicts(make_proxy, cluster, database, connect, env):
    names = [f"t{i}" for i in range(300)]
    sql(cluster.primary, ";".join(f"CREATE VIEW {n} AS SELECT 1" for n in names), database)
    catch_up(cluster)
    client = connect(make_proxy(backend_weight0=0, relcache_size=2, env=env))
    for name in names[:10]:
        client.query(f"TABLE {name}")
        assert settled(client, f"TABLE {name}")["role"] == "standby"
    union = " UNION ".join(f"TABLE {name}" for name in [*names, "scratch"])
    assert client.value(union) == "1"
    assert settled(client, union)["reason"] == "unlogged_table"


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT outer_take()",
        "TABLE taking",
        "INSERT INTO triggered VALUES (1)",
        "INSERT INTO defaulted DEFAULT VALUES",
        "BEGIN|CREATE OR REPLACE FUNCTION f() RETURNS int LANGUAGE sql"
        " AS 'SELECT take()::int'|SELECT f()|COMMIT",
    ],
)
def test_state_left_out_of_sight_pins(make_proxy, primary, database, connect, statement):
    sql(primary, LOCKING, database)
    proxy = make_proxy([primary], pool_mode="transaction", num_init_children=1)
    holder, other = connect(proxy), connect(proxy)
    holder.query("SELECT f()")
    for part in statement.split("|"):
        holder.query(part)
    assert other.value("SELECT pg_try_advisory_xact_lock(7)") == "f"
    assert holder.value("SELECT pg_advisory_unlock(7)") == "t"


def test_entries_outlive_the_children(make_proxy, standby, database, connect, lookups):
    proxy = make_proxy(backend_weight0=0)
    proxy.allow_deaths = True
    reaches(connect(proxy), standby)
    for pid in proxy.pids():
        if pid != proxy.pid:
            os.kill(pid, signal.SIGKILL)
    proxy.wait_for_nodes()
    reaches(connect(proxy), standby)
    assert lookups() == 1


def test_statements_that_all_differ_leave_memory_flat(make_proxy, standby, database, connect):
    proxy = make_proxy(
        backend_weight0=0, num_init_children=1, statement_cache_size="256kB", env=SMALL_QUARANTINE
    )
    client = connect(proxy)
    reaches(client, standby)

    def run(numbers):
        for n in numbers:
            client.query(f"SELECT i AS column_{n} FROM t")
        return proxy.memory()

    before = run(range(3000))
    assert run(range(3000, 9000)) - before < 1 << 20


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_explain_looks_names_up_and_runs_nothing(make_proxy, primary, database, connect, mode):
    direct = connect(primary)
    direct.query("CREATE UNLOGGED TABLE fleeting (i int)")
    direct.query(
        "CREATE FUNCTION seize() RETURNS void LANGUAGE sql AS 'SELECT pg_advisory_lock(1)'"
    )
    client = connect(make_proxy(pool_mode=mode, backend_weight0=0), work_mem="5MB")
    (row,) = client.records("PGPROXY EXPLAIN SELECT * FROM fleeting")
    assert row["reason"] == "unlogged_table"
    assert client.extended("PGPROXY EXPLAIN SELECT seize()")[0][4] == "session_state"
    assert direct.value("SELECT pg_try_advisory_lock(1)") == "t"


def test_clients_that_leave_during_a_look_up_pin_nobody(make_proxy, primary, database, connect):
    proxy = make_proxy([primary], pool_mode="transaction", num_init_children=1)
    stayer, locker = connect(proxy), connect(primary)
    for turn in range(3):
        leaver = connect(proxy)
        locker.query("BEGIN; LOCK t")
        leaver.send(wire.query("SELECT f() FROM t"))
        backend = wait_for_event(primary, database, "relation")
        leaver.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        leaver.drop()
        locker.query("COMMIT")
        if turn == 0:  # Later, the names may be known, and the connection can then be kept.
            wait_until(lambda pid=backend: pid not in backends(primary, database))
        wait_until(lambda: len(ask(proxy, "clients")) == 1, "the proxy to see the client go")
    stayer.query("SELECT f()")
    assert {row["clients"] for row in stayer.records("SHOW POOL_PINS")} <= {"0"}


def test_ddl_in_a_function_counts_after_many_unknown_names(make_proxy, primary, database, connect):
    names = [f"t{i}" for i in range(10)]
    sql(
        primary,
        "".join(f"CREATE VIEW {name} AS SELECT;" for name in names)
        + "CREATE FUNCTION migrate() RETURNS void LANGUAGE sql AS 'ALTER FUNCTION f VOLATILE'",
        database,
    )
    client = connect(make_proxy(backend_weight0=0))
    assert settled(client, "SELECT f()")["reason"] == "balanced"
    for statement in ("BEGIN", *(f"TABLE {name}" for name in names), "SELECT migrate()", "COMMIT"):
        client.query(statement)
    assert settled(client, "SELECT f()")["reason"] == "volatile_function"
