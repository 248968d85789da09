"""With read_your_writes = cluster a read misses nobody's commit, with or without a change feed."""

import os
import signal
from contextlib import contextmanager

import pytest

from support import tls, wire
from support.admin import ask, metrics, with_http
from support.faults import QUICK_CHECKS, alarms, frozen
from support.history import History
from support.processes import titles
from support.routes import explain
from support.servers import catch_up, paused_replay, replay_delay, sql, wait_for_event, wait_until

SCHEMA = """
CREATE TABLE quiet AS SELECT 0 AS n;
CREATE TABLE t (n int PRIMARY KEY, note text);
INSERT INTO t VALUES (1);
CREATE TABLE child (n int REFERENCES t ON DELETE CASCADE);
INSERT INTO child VALUES (1);
CREATE TABLE parted (n int) PARTITION BY LIST (n);
CREATE TABLE part1 PARTITION OF parted FOR VALUES IN (1) PARTITION BY LIST (n);
CREATE TABLE leaf1 PARTITION OF part1 DEFAULT;
CREATE TABLE elder (n int);
CREATE TABLE heir () INHERITS (elder);
CREATE TABLE "größe" (n int);
CREATE TABLE clock AS SELECT 0 AS n;
CREATE MATERIALIZED VIEW total AS SELECT n FROM t;
CREATE VIEW shown AS SELECT n FROM quiet;
CREATE FUNCTION run(command text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE command; END';
"""
CLUSTER = {"backend_weight0": 0, "read_your_writes": "cluster", "read_your_writes_wait": "100ms"}
FEED = {**CLUSTER, "change_feed": True}
OWN = "application_name = 'pgproxy change feed'"


def summary(table):
    return f"SELECT inet_server_port(), count(*), sum(n) FROM {table}"


def read(client, table):
    ((port, *values),) = client.query(summary(table))
    return int(port), values


def feed(proxy):
    return next(iter(ask(proxy, "change_feed")), {"state": "off"})


def wait_for_feed(proxy, state="streaming"):
    return wait_until(lambda: (row := feed(proxy))["state"] == state and row, f"a {state} feed")


def balanced(client, standby, *tables):
    for table in tables:
        wait_until(lambda t=table: read(client, t)[0] == standby.port, f"{table} on the standby")


@pytest.fixture
def database(make_database):
    return make_database(SCHEMA)


@pytest.fixture
def direct(primary, database, connect):
    return connect(primary)


@pytest.fixture
def lagging(standby, direct):
    """Inside, the standby lacks every new commit, and these tables' reads start out on it."""

    @contextmanager
    def enter(client, *tables):
        direct.query(
            "UPDATE clock SET n = n + 1"
        )  # the first commit has the feed read the catalogs
        for _ in range(2):
            balanced(client, standby, "quiet", *tables, "clock")
        with paused_replay(standby):
            yield

    return enter


@pytest.fixture
def client(make_proxy, database, connect):
    proxy = make_proxy(**FEED)
    wait_for_feed(proxy)
    return connect(proxy)


def test_fences_alone_need_no_privilege(make_proxy, make_role, standby, direct, connect):
    watcher = make_role()
    proxy = make_proxy(**CLUSTER, sr_check_user=watcher, health_check_user=watcher)
    client = connect(proxy)
    balanced(client, standby, "t")
    assert explain(client, summary("t"))["reason"] == "balanced"
    with paused_replay(standby):
        direct.query("INSERT INTO t VALUES (2)")
        assert read(client, "t") == read(direct, "t")
        wait_until(lambda: "change feed" in explain(client, summary("t"))["detail"])
    balanced(client, standby, "t")
    assert "change feed" not in titles(proxy)


def test_reads_after_a_snapshot_ends(make_proxy, standby, direct, connect):
    client = connect(make_proxy(**CLUSTER))
    begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    for n, end in enumerate(["COMMIT AND CHAIN", f"COMMIT; {begin}", "COMMIT"], 2):
        balanced(client, standby, "t")
        client.query(begin)
        read(client, "t")
        with paused_replay(standby):
            direct.query(f"INSERT INTO t VALUES ({n})")
            assert client.query(f"{end}; {summary('t')}") == direct.query(summary("t")), end
        client.query("ROLLBACK")


WRITES = [
    ("t", "INSERT INTO t VALUES (2)"),
    ("t", "COPY t (n) FROM PROGRAM 'seq 3 9'"),
    ("t", "SELECT run('UPDATE t SET n = 10 WHERE n = 9')"),
    ("t", "BEGIN; SAVEPOINT s; INSERT INTO t VALUES (11); RELEASE s; COMMIT"),
    ("t", "BEGIN; SET LOCAL synchronous_commit = off; INSERT INTO t VALUES (12); COMMIT"),
    ("child", "DELETE FROM t WHERE n = 1"),
    ("parted", "INSERT INTO leaf1 VALUES (1)"),
    ("leaf1", "INSERT INTO parted VALUES (1)"),
    ("elder", "INSERT INTO heir VALUES (1)"),
    ('"größe"', 'INSERT INTO "größe" VALUES (1)'),
    ("parted", "TRUNCATE leaf1"),
    ("parted", "INSERT INTO leaf1 VALUES (1)"),
    ("elder", "BEGIN; TRUNCATE heir; INSERT INTO heir VALUES (5); COMMIT"),
]


def test_a_commit_holds_back_its_own_tables_only(client, standby, direct, lagging):
    for table, write in WRITES:
        with lagging(client, table):
            direct.query(write)
            assert read(client, table) == read(direct, table), write
            balanced(client, standby, "quiet")


def test_what_changes_no_rows_holds_back_nothing(client, standby, direct, lagging, make_role):
    owner = make_role()
    with lagging(client, "t"):
        for text in (
            "SELECT FROM t FOR UPDATE",
            "INSERT INTO child VALUES (1)",
            "BEGIN; UPDATE t SET note = ''; ROLLBACK",
            "BEGIN; SAVEPOINT s; UPDATE t SET note = ''; ROLLBACK TO s; COMMIT",
            "VACUUM ANALYZE t",
            f"SET ROLE {owner}",
            "CREATE TEMPORARY TABLE scratch (i serial PRIMARY KEY, v text CHECK (v <> ''))",
            "INSERT INTO scratch (v) VALUES ('a'); ANALYZE scratch; TRUNCATE scratch",
            "DROP TABLE scratch",
        ):
            direct.query(text)
            balanced(client, standby, "t")


def outcome(client, table):
    try:
        return read(client, table)[1]
    except wire.ServerError as error:
        return error.sqlstate


DDL = [
    ("shown", "CREATE OR REPLACE VIEW shown AS SELECT n FROM t"),
    ("shown", "INSERT INTO t VALUES (2)"),  # which the view did not use to reach
    ("total", "REFRESH MATERIALIZED VIEW total"),
    ("t", "VACUUM FULL t"),
    ("t", "INSERT INTO t VALUES (3)"),
    ("t", "VACUUM FULL pg_class"),
    ("child", "ALTER TABLE child DROP n, ADD n int DEFAULT 7"),
    ("shown", "CREATE TEMPORARY TABLE scratch (); DROP VIEW shown"),
    ("heir", "ALTER TABLE heir RENAME TO renamed"),
    ("renamed", "INSERT INTO renamed VALUES (1)"),
    ("elder", "ALTER TABLE renamed NO INHERIT elder"),
    ("(SELECT 1::small AS n) s", "CREATE TEMPORARY TABLE other (); DROP DOMAIN small"),
]


def test_ddl_behind_the_proxy(client, direct, lagging):
    direct.query("CREATE DOMAIN small int")
    for table, ddl in DDL:
        with lagging(client, table):
            direct.query(ddl)
            assert outcome(client, table) == outcome(direct, table), ddl


def test_a_revoked_role_behind_the_proxy(make_proxy, make_role, direct, connect, lagging):
    group, user = make_role("NOLOGIN"), make_role()
    direct.query(f"GRANT SELECT ON quiet, clock TO {group}; GRANT {group} TO {user}")
    proxy = make_proxy(**FEED)
    wait_for_feed(proxy)
    client = connect(proxy, user=user)
    with lagging(client):
        direct.query(f"REVOKE {group} FROM {user}")
        assert outcome(client, "quiet") == "42501"


def test_a_prepared_transaction_counts_when_it_commits(client, standby, direct, lagging):
    with lagging(client, "t"):
        direct.query("BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'feed'")
        try:
            balanced(client, standby, "t")
        finally:
            direct.query("COMMIT PREPARED 'feed'")
        assert read(client, "t") == read(direct, "t")
        balanced(client, standby, "quiet")


def test_a_transaction_older_than_the_feed(make_proxy, primary, direct, connect, lagging):
    early = connect(primary)
    early.query("BEGIN; INSERT INTO t VALUES (2)")
    direct.query("INSERT INTO elder SELECT generate_series(1, 1000)")  # onto another page of WAL
    proxy = make_proxy(**FEED)
    wait_for_feed(proxy)
    client = connect(proxy)
    with lagging(client, "t"):
        early.query("COMMIT")
        assert read(client, "t") == read(direct, "t")


@pytest.mark.parametrize(
    "write",
    [
        """DO 'BEGIN INSERT INTO t VALUES (2); FOR i IN 1..40000 LOOP
            BEGIN INSERT INTO elder VALUES (i); EXCEPTION WHEN OTHERS THEN END; END LOOP; END'""",
        """DO 'BEGIN FOR i IN 2..200 LOOP EXECUTE format(''INSERT INTO p%s VALUES (%s)'', i, i);
            END LOOP; INSERT INTO t VALUES (2); END'""",
    ],
    ids=["subtransactions", "files"],
)
def test_a_transaction_beyond_the_bounds(client, direct, lagging, write):
    tables = "; ".join(f"CREATE TABLE p{i} (n int)" for i in range(2, 201))
    direct.query(tables)
    with lagging(client, "t"):
        direct.query(write)
        assert read(client, "t") == read(direct, "t")


def test_it_gives_the_true_reach_of_dynamic_sql(make_proxy, standby, direct, connect, lagging):
    proxy = make_proxy(**{**FEED, "read_your_writes": "global"})
    wait_for_feed(proxy)
    client = connect(proxy)
    client.query("SELECT run('SELECT 1')")
    with lagging(client, "t"):
        client.query("SELECT run('INSERT INTO t VALUES (2)')")
        assert read(client, "t") == read(direct, "t")
        balanced(client, standby, "quiet")


def test_a_refused_feed_only_balances_less(make_proxy, make_role, standby, direct, connect):
    user = make_role()
    proxy = with_http(make_proxy, **FEED, change_feed_user=user)
    client = connect(proxy)
    assert "replication" in wait_for_feed(proxy, "refused")["note"].lower()
    balanced(client, standby, "t")
    with paused_replay(standby):
        direct.query("INSERT INTO t VALUES (2)")
        assert read(client, "t") == read(direct, "t")
    wait_until(lambda: ("change_feed_behind", None) in alarms(proxy), "the alarm")
    direct.query(f"ALTER ROLE {user} REPLICATION")
    proxy.reload()
    wait_for_feed(proxy)
    wait_until(lambda: not alarms(proxy), "the alarm to end")
    assert metrics(proxy)['change_feed_streaming{cluster="default"}'] == 1


def test_a_database_that_it_cannot_enter(make_proxy, make_role, standby, database, direct, connect):
    direct.query(f"REVOKE CONNECT ON DATABASE {database} FROM PUBLIC")
    proxy = make_proxy(**FEED, change_feed_user=make_role("LOGIN REPLICATION"))
    wait_for_feed(proxy)
    client = connect(proxy)
    for n in (2, 3):
        balanced(client, standby, "t")
        with paused_replay(standby):
            direct.query(f"INSERT INTO t VALUES ({n})")
            assert read(client, "t") == read(direct, "t")
        wait_until(lambda: database in feed(proxy)["note"], "a note")


def test_a_frozen_feed_only_balances_less(make_proxy, direct, connect, lagging):
    proxy = make_proxy(**FEED)
    wait_for_feed(proxy)
    client = connect(proxy)
    with lagging(client, "t"), frozen(titles(proxy)["change feed"]):
        direct.query("INSERT INTO t VALUES (2)")
        assert read(client, "t") == read(direct, "t")


def test_a_reload_starts_and_stops_it(make_proxy, primary):
    proxy = make_proxy()
    senders = f"SELECT FROM pg_stat_replication WHERE {OWN}"
    proxy.reload({"change_feed": True})
    wait_for_feed(proxy)
    assert sql(primary, senders)
    assert sql(primary, "SELECT FROM pg_replication_slots") == []
    proxy.reload({"change_feed": False})
    wait_for_feed(proxy, "off")
    wait_until(lambda: "change feed" not in titles(proxy) and not sql(primary, senders))


def test_a_hung_feed_that_is_turned_off_leaves_no_alarm(make_proxy):
    proxy = make_proxy(change_feed=True)
    wait_for_feed(proxy)
    with frozen(titles(proxy)["change feed"]):
        proxy.reload({"change_feed": False})
        wait_for_feed(proxy, "off")
        assert not alarms(proxy)


@pytest.mark.slow
def test_a_silent_stream_is_replaced(make_proxy, primary):
    proxy = make_proxy(change_feed=True)
    wait_for_feed(proxy)
    ((sender,),) = sql(primary, f"SELECT pid FROM pg_stat_replication WHERE {OWN}")
    with frozen(int(sender)):
        wait_until(lambda: feed(proxy)["starts"] == 2, "another stream")


def test_a_reload_moves_it_to_tls(make_cluster, make_proxy):
    primary = make_cluster(0).primary
    tls.switch(primary, True)
    proxy = make_proxy([primary], change_feed=True, backend_sslmode="disable")
    encrypted = (
        f"SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE {OWN}"
    )
    wait_for_feed(proxy)
    assert sql(primary, encrypted) == [("f",)]
    proxy.reload({"backend_sslmode": "require"})
    wait_until(lambda: feed(proxy)["starts"] == 2 and sql(primary, encrypted) == [("t",)])
    sql(primary, "CREATE TABLE big AS SELECT generate_series(1, 100000)")
    wait_until(lambda: feed(proxy)["commits"] > 0 and feed(proxy)["wal_bytes"] > 1e6)
    assert feed(proxy)["starts"] == 2


def test_its_own_database_can_be_copied_and_dropped(make_proxy, primary, database):
    proxy = make_proxy(change_feed=True, sr_check_database=database)
    wait_for_feed(proxy)
    places = f"SELECT datname FROM pg_stat_activity WHERE {OWN} AND query = 'EXECUTE fence'"
    sql(primary, f"CREATE DATABASE {database}_copy TEMPLATE {database}")
    sql(primary, f"DROP DATABASE {database}_copy")
    wait_until(lambda: sql(primary, places) == [(database,)], "it to return")
    sql(primary, f"DROP DATABASE {database}")
    wait_until(lambda: sql(primary, places) == [("postgres",)], "it to move")
    assert feed(proxy)["starts"] == 1
    wait_for_feed(make_proxy(change_feed=True, sr_check_database=database))


def test_databases_that_trade_names(make_proxy, make_database, primary, standby, connect):
    one, two = make_database(SCHEMA), make_database("CREATE TABLE filler ();" + SCHEMA)
    proxy = make_proxy(**FEED)
    wait_for_feed(proxy)
    for name in one, two:
        sql(primary, "UPDATE clock SET n = 1", name)  # which has the feed enter it
    renames = (one, f"{one}_old"), (two, one), (f"{one}_old", two)
    sql(primary, "; ".join(f"ALTER DATABASE {old} RENAME TO {new}" for old, new in renames))
    client, direct = connect(proxy, one), connect(primary, one)
    for n in 2, 3:
        balanced(client, standby, "t", "quiet", "t")
        with paused_replay(standby):
            direct.query(f"INSERT INTO t VALUES ({n})")
            assert read(client, "t") == read(direct, "t")


def test_it_is_no_synchronous_standby_and_delays_no_shutdown(make_cluster, make_proxy, connect):
    cluster = make_cluster(0, synchronous_standby_names="*", synchronous_commit="local")
    primary = cluster.primary
    sql(primary, SCHEMA)
    proxy = make_proxy(cluster.servers, change_feed=True)
    wait_for_feed(proxy)
    writer = connect(primary)
    writer.query("SET synchronous_commit = remote_write")
    writer.send(wire.query("INSERT INTO t VALUES (2)"))
    wait_for_event(primary, "postgres", "SyncRep")
    flushed = sql(primary, "SELECT pg_current_wal_flush_lsn()")[0][0]
    passed = f"SELECT FROM pg_stat_replication WHERE write_lsn >= '{flushed}' AND flush_lsn IS NULL"
    wait_until(lambda: sql(primary, passed), "the feed to report")
    wait_for_event(primary, "postgres", "SyncRep")
    assert primary.stop("fast") == 0
    primary.start()
    wait_until(lambda: feed(proxy)["starts"] == 2, "the feed to start again")


@pytest.mark.parametrize("change_feed", [False, True])
def test_history_of_reads_that_queue(make_proxy, primary, standby, make_database, change_feed):
    """With more readers than connections, requests for fences are put off and shared."""
    settings = {**CLUSTER, "pool_mode": "transaction", "pool_size": 1, "num_init_children": 1}
    proxy = make_proxy(**settings, change_feed=change_feed)
    with History(primary, make_database(History.SCHEMA), [primary] * 2, [proxy] * 16) as history:
        for _ in range(3):
            history.wait_for_progress(standby)
    assert history.stale() == []


@pytest.mark.parametrize("change_feed", [False, True])
def test_history(make_cluster, make_proxy, change_feed):
    """Writers on two proxies and on the primary, through lag, a killed feed and a failover."""
    cluster = make_cluster(2)
    primary, heir, standby = cluster.servers
    sql(primary, History.SCHEMA)
    catch_up(cluster)
    settings = {**QUICK_CHECKS, **CLUSTER, "change_feed": change_feed, "backend_weight1": 0}
    proxies = [make_proxy(cluster.servers, **settings, pool_mode="transaction") for _ in range(2)]
    with History(primary, "postgres", [*proxies, primary, primary], proxies * 2) as history:
        history.wait_for_progress(standby)
        with replay_delay(standby, "30ms"):
            history.wait_for_progress(standby)
            for proxy in proxies * change_feed:
                proxy.allow_deaths = True
                os.kill(titles(proxy)["change feed"], signal.SIGKILL)
                history.wait_for_progress(standby)
            primary.configure({"synchronous_standby_names": heir.name})
            primary.reload()
            with replay_delay(heir, "20ms"):
                sql(primary, "ALTER SYSTEM SET synchronous_commit = remote_apply")
                primary.reload()
                history.wait_for_progress(standby)
        history.primary = None
        primary.stop("fast")
        cluster.promote(heir)
        standby.follow(heir)
        history.primary = heir
        with replay_delay(standby, "30ms"):
            history.wait_for_progress(standby)
    assert history.stale() == []
