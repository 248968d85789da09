"""The relation cache stays out of the way: who waits for a look-up."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wire
from support.admin import ask
from support.routes import PORT, known, reaches, settled
from support.servers import (
    BACKEND_PID,
    backends,
    fatal_sqlstate,
    paused_replay,
    sql,
    terminate,
    wait_until,
)

SCHEMA = """
CREATE TABLE t AS SELECT 1 AS i;
CREATE TABLE cold (i int);
CREATE FUNCTION f() RETURNS int STABLE LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION enter() RETURNS text LANGUAGE sql
    AS $$SELECT set_config('app.tenant', 'x', false)$$;
CREATE VIEW door AS SELECT enter();
CREATE TABLE guests (tenant text DEFAULT enter());
CREATE TABLE parts (i int) PARTITION BY LIST (i);
CREATE TABLE part1 PARTITION OF parts FOR VALUES IN (1);
CREATE TABLE keys (i int PRIMARY KEY);
INSERT INTO keys VALUES (1);
CREATE TABLE orders (id serial CHECK (id > 0), at date DEFAULT now(), key int REFERENCES keys);
CREATE TABLE watched (i int REFERENCES keys ON DELETE CASCADE) PARTITION BY LIST (i);
CREATE TABLE watched1 PARTITION OF watched DEFAULT;
INSERT INTO watched VALUES (1);
CREATE FUNCTION watch() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM enter(); RETURN NULL; END';
CREATE TRIGGER watch AFTER INSERT OR DELETE ON watched1 FOR EACH ROW EXECUTE FUNCTION watch();
"""
MIGRATE = """
CREATE FUNCTION migrate() RETURNS int LANGUAGE plpgsql AS $$BEGIN
    EXECUTE 'CREATE OR REPLACE FUNCTION f() RETURNS int LANGUAGE sql AS '
        || quote_literal('SELECT length(ent' || 'er())');
    RETURN 1;
END$$;
CREATE VIEW migrating AS SELECT migrate();
CREATE TABLE migrated (i int DEFAULT migrate());
"""
MANY_PARTITIONS = """
DO $$BEGIN FOR i IN 2..500 LOOP
    EXECUTE format('CREATE TABLE part%s PARTITION OF parts FOR VALUES IN (%1$s)', i);
END LOOP; END$$
"""
TENANT = "SELECT coalesce(current_setting('app.tenant', true), '')"


@pytest.fixture
def database(make_database):
    return make_database(SCHEMA)


@pytest.fixture
def start(make_proxy):
    def make(**settings):
        defaults = {"pool_mode": "transaction", "num_init_children": 1, "backend_weight0": 0}
        return make_proxy(**{**defaults, **settings})

    return make


@pytest.fixture
def block_lookups(primary, database, connect):
    """Returns the session that has the lock."""

    def block():
        locker = connect(primary)
        locker.query("BEGIN; LOCK pg_policy")
        return locker

    return block


def cached(proxy):
    return {row["name"] for row in ask(proxy, "relcache")}


@pytest.mark.parametrize(
    "settings",
    [{}, {"pool_mode": "session"}, {"pool_size": 1}],
    ids=["transaction", "session", "full pool"],
)
def test_a_locked_catalog_delays_no_reply(start, database, connect, block_lookups, settings):
    proxy = start(**settings)
    client = connect(proxy)
    locker = block_lookups()
    for _ in range(5):
        client.query("INSERT INTO cold VALUES (1)")
    assert client.value("SELECT count(*) FROM cold") == "5"
    assert "cold" not in cached(proxy)
    locker.query("COMMIT")
    wait_until(lambda: {"cold", "count"} <= cached(proxy))
    assert settled(client, "SELECT count(*) FROM cold")["role"] == "standby"


@pytest.mark.parametrize("statement", ["TABLE door", "INSERT INTO guests DEFAULT VALUES"])
def test_unknown_state_stays_with_its_client(
    start, standby, database, connect, block_lookups, statement
):
    proxy = start()
    x, y = connect(proxy), connect(proxy)
    settled(y, TENANT)
    locker = block_lookups()
    x.query(statement)
    assert (y.value("/*NO LOAD BALANCE*/" + TENANT), x.value(TENANT)) == ("", "x")
    locker.query("COMMIT")
    assert settled(x, TENANT)["reason"] == "balanced"  # The setting is carried.
    assert (y.value("/*NO LOAD BALANCE*/" + TENANT), x.value(TENANT)) == ("", "x")


@pytest.mark.parametrize("call", ["enter()", "pg_advisory_lock(1)"])
def test_state_that_is_known_before_the_rest_is_read_back_once(
    start, database, connect, block_lookups, call
):
    client = connect(start(pool_size=1))
    known(client, f"SELECT {call}")
    block_lookups()
    client.query(f"SELECT {call} FROM t; SET work_mem = '7MB'")
    assert client.value("SHOW work_mem") == "7MB"


def test_a_client_that_leaves_first_takes_its_state_along(
    start, primary, database, connect, block_lookups
):
    proxy = start(pool_size=1)
    x, y = connect(proxy), connect(proxy)
    backend = x.value(BACKEND_PID)
    locker = block_lookups()
    x.query("TABLE door")
    x.close()
    wait_until(lambda: int(backend) not in backends(primary, database))
    locker.query("COMMIT")
    assert y.value("/*NO LOAD BALANCE*/" + TENANT) == ""


@pytest.mark.parametrize("pool_size", [2, 20])
def test_clients_that_log_in_for_one_query_starve_no_look_up(start, primary, database, pool_size):
    """The partitions make the look-up outlast a client, and the time for which others may wait."""
    sql(primary, MANY_PARTITIONS, database)
    proxy = start(pool_size=pool_size)
    done = threading.Event()

    def come_and_go():
        while not done.is_set():
            with wire.Client(proxy.port, database) as client:
                client.query("SELECT * FROM parts WHERE i = 1")

    with ThreadPoolExecutor(10) as pool:
        visitors = [pool.submit(come_and_go) for _ in range(10)]
        try:
            wait_until(lambda: "parts" in cached(proxy))
        finally:
            done.set()
        for visitor in visitors:
            visitor.result()


@pytest.mark.parametrize("pool_size", [1, 2])
def test_an_idle_client_gives_its_connection_back(start, database, connect, pool_size):
    proxy = start(pool_size=pool_size, query_wait_timeout="3s")
    idle, *others = (connect(proxy) for _ in range(pool_size + 1))
    idle.query("INSERT INTO cold VALUES (1)")
    for other in others:
        other.query("BEGIN")
        other.query("LOCK t IN ACCESS SHARE MODE")


def test_a_cold_write_is_seen_by_the_next_read(start, standby, database, connect, block_lookups):
    proxy = start()
    writer, reader = connect(proxy), connect(proxy)
    sql(standby, "SELECT pg_wal_replay_pause()")
    try:
        settled(reader, "TABLE t")
        locker = block_lookups()
        writer.query("WITH c AS (TABLE cold) INSERT INTO t VALUES (2)")
        assert len(reader.query("TABLE t")) == 2
        locker.query("COMMIT")
        wait_until(lambda: "cold" in cached(proxy))
        assert len(reader.query("TABLE t")) == 2
    finally:
        sql(standby, "SELECT pg_wal_replay_resume()")


@pytest.mark.parametrize(
    ("statement", "leaves"),
    [
        ("SELECT migrate()", False),
        ("TABLE migrating", True),
        ("INSERT INTO migrated DEFAULT VALUES", False),
    ],
)
def test_ddl_in_an_unknown_function_counts_before_the_reply(
    start, primary, database, connect, block_lookups, statement, leaves
):
    sql(primary, MIGRATE, database)
    proxy = start()
    owner, reader, other = connect(proxy), connect(proxy), connect(proxy)
    known(other, TENANT)
    assert settled(reader, "SELECT f()")["reason"] == "balanced"
    locker = block_lookups()
    owner.query(statement)
    if leaves:
        owner.close()
    reader.query("SELECT f()")
    assert (other.value(TENANT), reader.value(TENANT)) == ("", "x")
    locker.query("COMMIT")
    wait_until(lambda: settled(other, "SELECT f()")["reason"] != "balanced")
    assert (other.value(TENANT), reader.value(TENANT)) == ("", "x")


def test_ddl_that_nobody_lived_to_look_up_counts(start, primary, database, connect, block_lookups):
    sql(primary, MIGRATE, database)
    proxy = start()
    proxy.allow_deaths = True
    owner = connect(proxy)
    settled(owner, "SELECT f()")
    locker = block_lookups()
    owner.query("TABLE migrating")
    for pid in set(proxy.pids()) - {proxy.pid}:
        os.kill(pid, signal.SIGKILL)
    locker.query("COMMIT")
    proxy.wait_for_nodes()
    assert settled(connect(proxy), "SELECT f()")["reason"] != "balanced"


@pytest.mark.parametrize("leaves", [False, True])
def test_cold_writes_count_only_for_their_tables(
    start, standby, database, connect, block_lookups, leaves
):
    proxy = start()
    writer, reader = connect(proxy), connect(proxy)
    reaches(reader, standby)
    with paused_replay(standby):
        locker = block_lookups()
        writer.query("INSERT INTO cold VALUES (1)")
        writer.query("INSERT INTO parts VALUES (1)")
        if leaves:
            writer.close()
        locker.query("COMMIT")
        reaches(reader, standby)
        assert reader.query("TABLE cold") == reader.query("TABLE parts") == [("1",)]


@pytest.mark.parametrize(("statement", "survives"), [("TABLE cold", True), ("TABLE door", False)])
def test_a_held_client_outlives_a_connection_that_had_nothing(
    start, primary, database, connect, block_lookups, statement, survives
):
    client = connect(start())
    known(client, TENANT, BACKEND_PID)
    locker = block_lookups()
    client.query(statement)
    terminate(primary, f"pid = {client.value(BACKEND_PID)}")
    client.send(wire.query(TENANT))
    locker.query("COMMIT")
    if survives:
        assert wire.rows(wire.check(client.until_ready())) == [("",)]
    else:
        assert fatal_sqlstate(client) == "08006"


def test_no_reply_waits_after_a_snapshot(start, standby, database, connect, block_lookups):
    client = connect(start())
    reaches(client, standby)
    block_lookups()
    client.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    assert client.value(PORT) == str(standby.port)
    client.query("TABLE cold")
    client.query("COMMIT")
    assert client.value(PORT) == str(standby.port)


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT count(*) FROM cold",
        "INSERT INTO parts VALUES (1)",
        "INSERT INTO orders DEFAULT VALUES",
    ],
)
def test_a_locked_catalog_keeps_no_other_client_waiting(
    start, database, connect, block_lookups, statement
):
    proxy = start(pool_size=1, query_wait_timeout="3s")
    clients = [connect(proxy), connect(proxy)]
    block_lookups()
    for client in clients * 3:
        client.query(statement)
    assert not cached(proxy)


@pytest.mark.parametrize(
    "statement",
    [
        "TABLE door",
        "SELECT enter()",
        "INSERT INTO guests DEFAULT VALUES",
        "INSERT INTO watched VALUES (1)",
        "DELETE FROM keys",
    ],
)
def test_code_is_not_taken_for_plain(start, database, connect, block_lookups, statement):
    proxy = start(pool_size=1)
    x, y = connect(proxy), connect(proxy)
    known(y, TENANT)
    block_lookups()
    x.query(statement)
    y.send(wire.query("/*NO LOAD BALANCE*/" + TENANT))
    assert not y.readable(0.2)
    assert x.value(TENANT) == "x"


def test_a_catalog_that_stays_locked_starves_nobody(start, database, connect, block_lookups):
    proxy = start(pool_size=1, query_wait_timeout="15s")
    held, waiting = connect(proxy), connect(proxy)
    block_lookups()
    held.query("INSERT INTO cold VALUES (1)")
    assert waiting.value("/*NO LOAD BALANCE*/ SELECT 1") == "1"
