"""Real programs, unmodified, over a primary and a standby."""

import re
import threading

import psycopg
import pytest

from support import wire
from support.servers import backends, run_tool, sql, wait_for_event, wait_until


@pytest.fixture(params=["session", "transaction"])
def front(request, make_proxy):
    size = {"pool_size": 3} if request.param == "transaction" else {}
    return make_proxy(pool_mode=request.param, statement_level_load_balance=True, **size)


def test_pgbench(front, primary, database):
    dsn = front.dsn(database)
    run_tool("pgbench", "-i", "-q", dsn)
    for protocol in ("simple", "extended", "prepared"):
        done = run_tool("pgbench", "-n", "-M", protocol, "-c", 3, "-t", 20, dsn)
        assert "processed: 60/60" in done.stdout

        def balanced(protocol=protocol):
            before = front.select_counts()
            run_tool("pgbench", "-n", "-S", "-M", protocol, "-c", 8, "-t", 25, dsn)
            return all(n - b > 40 for n, b in zip(front.select_counts(), before, strict=True))

        wait_until(balanced, f"{protocol} reads on both nodes")
    run_tool("pgbench", "-n", "-S", "-C", "-c", 4, "-t", 10, dsn)
    books = "SELECT count(*), sum(delta) = (SELECT sum(abalance) FROM pgbench_accounts)"
    assert sql(primary, f"{books} FROM pgbench_history", database) == [("180", "t")]


def test_pgbench_pipeline(front, primary, database, tmp_path, server_version):
    if server_version < 14:
        pytest.skip("no pipelines in pgbench")
    sql(primary, "CREATE TABLE t (i int)", database)
    script = tmp_path / "pipeline.sql"
    inserts = "INSERT INTO t VALUES (:client_id);\n" * 50
    script.write_text(f"\\startpipeline\n{inserts}\\endpipeline\n")
    run_tool("pgbench", "-n", "-M", "prepared", "-c", 3, "-t", 5, "-f", script, front.dsn(database))
    assert sql(primary, "SELECT count(*) FROM t", database) == [("750",)]


PSQL_SCRIPT = r"""
CREATE TABLE t (i int PRIMARY KEY, s text);
COPY t FROM STDIN;
1	one
2	two
\.
\d t
\copy t to stdout csv
SELECT * FROM t WHERE i = 1 \gdesc
\set FETCH_COUNT 1
SELECT * FROM t ORDER BY i;
\unset FETCH_COUNT
\set ON_ERROR_ROLLBACK on
BEGIN;
INSERT INTO t VALUES (1);
SELECT nothing FROM t;
INSERT INTO t VALUES (3);
COMMIT;
\encoding LATIN1
\echo :ENCODING :SERVER_VERSION_NUM
SELECT count(*) FROM t \; SELECT 2;
\connect
SELECT lo_from_bytea(4242, 'large');
\lo_unlink 4242
DROP TABLE t;
"""


def test_psql(front, primary, database):
    direct, proxied = (
        run_tool("psql", "-X", daemon.dsn(database), input=PSQL_SCRIPT)
        for daemon in (primary, front)
    )
    assert "DROP TABLE" in direct.stdout
    assert (proxied.stdout, proxied.stderr) == (direct.stdout, direct.stderr)


def test_pg_dump_and_restore(front, primary, make_database, tmp_path):
    source = make_database(
        "CREATE TABLE a AS SELECT i, md5(i::text) FROM generate_series(1, 5000) i;"
        "CREATE TABLE b (i serial PRIMARY KEY, at timestamptz); CREATE VIEW v AS TABLE b;"
        "INSERT INTO b (at) VALUES ('2020-01-01'); SELECT lo_from_bytea(4242, 'large')"
    )
    target = make_database()

    def dump(daemon, name):
        text = run_tool("pg_dump", daemon.dsn(name)).stdout
        return re.sub(r"(?m)^\\(un)?restrict .*", "", text)  # Its key is random.

    expected = dump(primary, source)
    assert dump(front, source) == expected
    run_tool("pg_dump", "-Fd", "-j", 2, "--no-sync", "-f", tmp_path / "dump", front.dsn(source))
    run_tool("pg_restore", "-e", "-j", 2, "-d", front.dsn(target), tmp_path / "dump")
    assert dump(primary, target) == expected


def test_psycopg(front, database):
    dsn = front.dsn(database)
    with psycopg.connect(dsn) as a, psycopg.connect(dsn, autocommit=True) as b:
        a.execute("CREATE TABLE t (i int PRIMARY KEY, s text)")
        with a.cursor().copy("COPY t FROM STDIN") as copy:
            for i in range(100):
                copy.write_row((i, f"é{i}"))
        a.commit()
        a.prepared_max = b.prepared_max = 2
        for n in range(40):  # Both name their statements alike, and both evict.
            for shift, connection in enumerate((a, b)):
                text = f"SELECT i + {n // 8 + shift} FROM t WHERE i = %s"
                assert connection.execute(text, [n]).fetchone() == (n + n // 8 + shift,)
            a.commit()
        with a.pipeline():
            a.cursor().executemany("INSERT INTO t VALUES (%s)", [(i,) for i in range(100, 300)])
            assert a.execute("SELECT count(*) FROM t").fetchone() == (300,)
        with pytest.raises(psycopg.errors.UniqueViolation), a.transaction():
            a.execute("INSERT INTO t VALUES (1)")
        with a.cursor("on the server") as cursor:
            cursor.itersize = 70
            cursor.execute("SELECT i FROM t ORDER BY i")
            assert [i for (i,) in cursor] == list(range(300))
        a.rollback()
        with b.cursor().copy("COPY (SELECT s FROM t ORDER BY i) TO STDOUT") as copy:
            assert list(copy.rows()) == [(f"é{i}",) for i in range(100)]


def test_psycopg_notify_and_cancel(front, primary, database):
    dsn = f"{front.dsn(database)} target_session_attrs=read-write"
    with psycopg.connect(dsn, autocommit=True) as a, psycopg.connect(dsn, autocommit=True) as b:
        a.execute("LISTEN ch")
        b.execute("NOTIFY ch, 'hello'")
        assert next(a.notifies()).payload == "hello"

        def cancel():
            wait_for_event(primary, database, "PgSleep")
            b.cancel()

        canceller = threading.Thread(target=cancel)
        canceller.start()
        with pytest.raises(psycopg.errors.QueryCanceled):
            b.execute("SELECT pg_sleep(60)")
        canceller.join()


def test_replication_connections_go_to_the_primary_unpooled(front, primary, database, connect):
    for kind in ("true", "database"):
        with connect(front, replication=kind) as client:
            (system,) = client.records("IDENTIFY_SYSTEM")
            assert system["dbname"] == (database if kind == "database" else None)
            assert client.value("SHOW port") == str(primary.port)
            assert wire.kinds(client.exchange(wire.query("NONSENSE"))) == "EZ"
        senders = "SELECT FROM pg_stat_replication WHERE state = 'startup'"
        wait_until(lambda senders=senders: not sql(primary, senders))
    assert not backends(primary, database)


def test_pg_basebackup_and_pg_receivewal(make_cluster, make_proxy, tmp_path):
    server = make_cluster(0).primary
    proxy = make_proxy([server], pool_mode="transaction", pool_size=1)
    backup, wal = tmp_path / "backup", tmp_path / "wal"
    run_tool("pg_basebackup", "-d", proxy.dsn(), "-D", backup, "-c", "fast", "--no-sync")
    run_tool("pg_verifybackup", "--no-parse-wal", backup)
    wal.mkdir()
    slot = ("-d", proxy.dsn(), "--slot", "archive")
    run_tool("pg_receivewal", *slot, "--create-slot")
    sql(server, "CREATE TABLE t AS SELECT 'found in the WAL'::text")
    ((end,),) = sql(server, "SELECT pg_current_wal_lsn()")
    sql(server, "DROP TABLE t")
    run_tool("pg_receivewal", *slot, "-D", wal, "--endpos", end, "--no-loop", "--no-sync")
    assert any(b"found in the WAL" in segment.read_bytes() for segment in wal.iterdir())
