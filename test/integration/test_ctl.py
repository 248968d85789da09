"""pgproxyctl: its views, kill and reconnect, and pausing."""

import re
import signal
import subprocess

import pytest

from pgproxy_setup import clean_environment, pg_bindir
from support import servers, wire
from support.admin import ask, begin, client_row, ctl, pgproxyctl, run, wait_for_state
from support.passwords import reload
from support.servers import BACKEND_PID, backends, fatal_sqlstate, wait_until

MODES = ["session", "transaction"]


def test_command_line(proxy):
    listed = re.findall(r"^  ([a-z_]+)  ", run([pgproxyctl(), "--help"]).stdout, re.MULTILINE)
    assert {"status", "pause", "prepared_xacts", "log_rotate"} <= set(listed)
    assert "--hold" in ctl(proxy, "pause", "-?").stdout
    for wrong in (
        [],
        ["nonsense"],
        ["attach_node"],
        ["attach_node", "x"],
        ["status", "-g"],
        ["status", "extra"],
        ["stop", "-m", "slow"],
        ["pause", "-n", "0", "-D", "postgres"],
    ):
        assert ctl(proxy, *wrong).returncode == 2, wrong
    refused = ctl(proxy, "detach_node", 9)
    assert (refused.returncode, refused.stderr) == (1, "ERROR:  there is no node 9\n")
    absent = ctl(proxy, "-h", proxy.directory / "none", "status")
    assert absent.returncode == 1 and "could not connect" in absent.stderr


def test_status(proxy, connect, standby):
    connect(proxy)
    status = ask(proxy, "status")
    assert status["summary"]["state"] == "ready"
    assert [node["role"] for node in status["cluster"]] == ["primary", "standby"]
    assert re.search(rf"\n +1  127.0.0.1 +{standby.port}  up +standby", ctl(proxy, "status").stdout)
    assert [node["port"] for node in ask(proxy, "node_info", 1)] == [standby.port]


def test_reload_and_rotate(make_proxy, tmp_path):
    proxy = make_proxy(logging_collector=True, log_directory=tmp_path, log_filename="log")
    proxy.configure({"pool_size": "many"})
    refused = ctl(proxy, "reload_config")
    assert refused.returncode == 1 and "nothing changed" in refused.stderr
    wait_until((tmp_path / "log").exists)
    (tmp_path / "log").rename(tmp_path / "old")
    ask(proxy, "log_rotate")
    wait_until((tmp_path / "log").exists)


def test_clients_pools_and_kill(make_proxy, database, connect, primary):
    proxy = make_proxy([primary], pool_mode="transaction", pool_size=2)
    pinned, busy = connect(proxy, application_name="first"), connect(proxy)
    waiter = connect(proxy)
    pinned.query("LISTEN news; SET application_name = 'renamed'")
    busy.query("BEGIN")
    backend = int(busy.value(BACKEND_PID))
    waiter.send(wire.query("SELECT 1"))

    assert wait_for_state(proxy, waiter, "waiting")["node_id"] == 0
    row = client_row(proxy, pinned)
    assert (row["state"], row["pinned_by"], row["application"]) == ("idle", "listen", "renamed")
    assert row["address"] == f"127.0.0.1:{pinned.sock.getsockname()[1]}"
    assert row["transaction_seconds"] is None
    row = client_row(proxy, busy)
    assert (row["state"], row["server_pid"]) == ("idle in transaction", backend)
    assert row["transaction_seconds"] > 0 and row["statement"] == BACKEND_PID
    (pool,) = (pool for pool in ask(proxy, "pools") if pool["database"] == database)
    assert (pool["size"], pool["busy"], pool["idle"], pool["waiting"]) == (2, 2, 0, 1)

    busy.send(wire.query("SELECT pg_sleep(60)"))
    servers.wait_for_event(primary, database, "PgSleep")
    ask(proxy, "kill", "--server-pid", backend)
    assert fatal_sqlstate(busy) == "57P01"
    wait_until(lambda: backend not in backends(primary, database))
    assert wire.rows(waiter.until_ready()) == [("1",)]
    ask(proxy, "kill", pinned.pid)
    assert fatal_sqlstate(pinned) == "57P01"
    assert ctl(proxy, "kill", pinned.pid).returncode == 1


def test_relcache_and_reconnect(make_proxy, database, connect, primary):
    proxy = make_proxy(pool_mode="transaction")
    client = connect(proxy)
    client.query("CREATE UNLOGGED TABLE scratch()")
    client.query("SELECT * FROM scratch")
    rows = wait_until(lambda: [r for r in ask(proxy, "relcache") if r["name"] == "scratch"])
    assert (rows[0]["database"], rows[0]["reads"]) == (database, "unlogged_table")
    before = backends(primary, database)
    ask(proxy, "reconnect", database)
    wait_until(lambda: not before & backends(primary, database))
    assert client.query("SELECT * FROM scratch") == []


@pytest.mark.parametrize("mode", MODES)
def test_pause_lets_transactions_finish_and_holds_new_ones(make_proxy, connect, mode):
    proxy = make_proxy(pool_mode=mode)
    inside = connect(proxy, application_name="slowpoke")
    outside, cancelled = connect(proxy), connect(proxy)
    inside.query("BEGIN")
    inside.query("SELECT 1")
    reload(proxy, query_wait_timeout="1s")
    with begin(proxy, "pause") as pause:
        assert re.match(f"waiting for client {inside.pid} .*slowpoke", pause.stderr.readline())
        assert "slowpoke" in ask(proxy, "pauses")[0]["waiting_for"]
        outside.send(wire.query("BEGIN"), wire.query("SELECT 2"))
        wait_for_state(proxy, outside, "paused")
        inside.query("SELECT txid_current()")
        inside.send(wire.query("COMMIT"), wire.query("SELECT 3"))
        assert pause.wait(20) == 0
    assert wire.kinds(inside.until_ready()) == "CZ"
    cancelled.send(wire.query("SELECT 4"))
    wait_for_state(proxy, cancelled, "paused")
    cancelled.cancel()
    assert wire.sqlstates(cancelled.until_ready()) == ["57014"]
    wait_until(lambda: client_row(proxy, outside)["state_seconds"] > 1.3)
    assert not inside.readable() and not outside.readable()
    ask(proxy, "resume")
    assert wire.rows(outside.until_ready(2)) == [("2",)]
    assert wire.rows(inside.until_ready()) == [("3",)]


def test_a_pause_always_ends(proxy, connect):
    inside, other = connect(proxy), connect(proxy)
    inside.query("BEGIN")
    refused = ctl(proxy, "pause", "--timeout", 0.3)
    assert refused.returncode == 1 and f"still waiting for client {inside.pid}" in refused.stderr
    assert other.value("SELECT 1") == "1"
    with begin(proxy, "pause") as pause:
        pause.stderr.readline()
        pause.terminate()
    assert other.value("SELECT 1") == "1"
    inside.query("COMMIT")
    ask(proxy, "pause", "--hold", 0.3)
    assert other.value("SELECT 1") == "1"
    assert ctl(proxy, "resume").returncode == 1


def test_pause_of_a_database_or_a_standby(make_proxy, database, connect):
    proxy = make_proxy(backend_weight0=0)
    held, free = connect(proxy), connect(proxy, "postgres")
    ask(proxy, "pause", "--database", database)
    held.send(wire.query("SELECT 1"))
    newcomer = connect(proxy, login=False)
    newcomer.send_startup()
    wait_until(lambda: ask(proxy, "summary")["paused"] == 2)
    assert free.value("SELECT 1") == "1"
    ask(proxy, "resume", "--database", database)
    wire.check(held.until_ready() + newcomer.read_greeting())

    def reads_on_standby():
        before = proxy.select_counts()[1]
        free.query("SELECT 1")
        return proxy.select_counts()[1] > before

    wait_until(reads_on_standby)
    ask(proxy, "pause", "-n", 1)
    assert not reads_on_standby()
    ask(proxy, "resume")
    wait_until(reads_on_standby)


def test_graceful_detach_drains(make_proxy, connect):
    proxy = make_proxy(backend_weight0=0)
    reader = connect(proxy)

    def opens_on_standby():
        """Not before the monitor has seen that the standby is fresh enough."""
        reader.query("ROLLBACK")
        reader.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        reader.query("SELECT 1")
        return client_row(proxy, reader)["node_id"] == 1

    wait_until(opens_on_standby)
    with begin(proxy, "detach_node", "-g", 1) as detach:
        assert f"client {reader.pid}" in detach.stderr.readline()
        assert connect(proxy).value("SELECT 2") == "2"
        assert reader.value("SELECT 3") == "3"
        reader.query("COMMIT")
        assert detach.wait(20) == 0
    status = ask(proxy, "status")
    assert (status["cluster"][1]["status"], status["pauses"]) == ("down", [])


@pytest.mark.parametrize(("mode", "scope"), [("session", []), ("transaction", ["-n", 0])])
def test_restart_under_load(make_cluster, make_proxy, tmp_path, mode, scope):
    cluster = make_cluster()
    servers.sql(cluster.primary, "CREATE TABLE t(i int)")
    servers.catch_up(cluster)
    failed_over, script = tmp_path / "failed_over", tmp_path / "script"
    script.write_text(
        "BEGIN;\nSELECT count(*) FROM t;\nINSERT INTO t VALUES (1);\nEND;\nSELECT 1;\n"
    )
    proxy = make_proxy(
        cluster.servers,
        pool_mode=mode,
        read_batching=True,
        failover_command=f"touch {failed_over}",
        health_check_period="100ms",
        health_check_max_retries=0,
    )

    def rows():
        return int(servers.sql(cluster.primary, "SELECT count(*) FROM t")[0][0])

    # A thread for each client, since pgbench prepares a statement with a blocking call.
    options = ["-n", "-c6", "-j6", "-T300", "-R400", "-Mprepared"]
    command = [pg_bindir() / "pgbench", *options, "-f", script]
    with subprocess.Popen(
        [*command, proxy.dsn()],
        env=clean_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as load:
        try:
            wait_until(rows)
            ask(proxy, "pause", *scope)
            before = rows()
            cluster.primary.stop()
            wait_until(lambda: ask(proxy, "node_info", 0)[0]["pg_status"] == "down")
            cluster.primary.start()
            assert rows() == before
            ask(proxy, "resume")
            wait_until(lambda: load.poll() is not None or rows() > before + 300, timeout=40)
            load.send_signal(signal.SIGALRM)  # As when -T has run out.
            output = load.communicate(timeout=40)[0]
        finally:
            load.kill()
    assert load.returncode == 0, output
    assert rows() > before + 300
    assert f"transactions actually processed: {rows()}\n" in output
    assert not failed_over.exists()


def test_idle_sessions_and_a_restart(make_cluster, make_proxy, connect):
    cluster = make_cluster(0)
    proxy = make_proxy(cluster.servers)
    plain, pinned = connect(proxy), connect(proxy)
    plain.query("SET work_mem = '7MB'; PREPARE seven AS SELECT 7")
    pinned.query("CREATE TEMP TABLE t()")
    assert "would not survive a restart: 1" in ctl(proxy, "pause").stderr
    cluster.primary.restart()
    ask(proxy, "resume")
    assert (plain.value("SHOW work_mem"), plain.value("EXECUTE seven")) == ("7MB", "7")
    assert fatal_sqlstate(pinned) == "57P01"
