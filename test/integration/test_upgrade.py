"""Upgrading the program under its clients. test_upgrade_faults.py has the deaths and the loads."""

import os
import signal
import socket
import subprocess
import sys

import pytest

from pgproxy_setup import process_stat
from support import passwords, servers, tls, wire
from support.admin import ask, ctl, fetch, wait_for_state
from support.faults import STANDBY_READS, own_network, wait_for_node
from support.group import Etcd, states, wait_for_group
from support.processes import pgproxy
from support.servers import BACKEND_PID, backends, fatal_sqlstate, sql, wait_for_event, wait_until
from support.upgrades import (
    begin_upgrade,
    install,
    process_titles,
    roles,
    serving_pid,
    start_through_link,
    try_upgrade,
    upgrade,
    wait_for_roles,
    wait_for_successor,
)

slow = pytest.mark.slow
ONE_GENERATION = ["admin", "child 0", "child 1", "logger", "monitor", "supervisor", "supervisor"]


@pytest.fixture
def start(make_proxy):
    def make(nodes=None, env=None, **settings):
        settings = {"pool_mode": "transaction", **settings}
        return start_through_link(make_proxy(nodes, start=False, **settings), env=env)

    return make


def overlap(proxy):
    """Upgrades while a client is in a transaction, and returns once the new one is in charge."""
    old = serving_pid(proxy)
    os.kill(old, signal.SIGUSR2)
    wait_for_successor(proxy, old)
    wait_until(lambda: "draining" in roles(proxy))


def can_be_cancelled(client, primary, database):
    client.send(wire.query("SELECT pg_sleep(30), pg_current_xact_id()"))
    wait_for_event(primary, database, "PgSleep")
    client.cancel()
    return wire.sqlstates(client.until_ready()) == ["57014"]


@pytest.mark.parametrize("mode", ["transaction", pytest.param("session", marks=slow)])
def test_sessions_move_with_all_that_they_have(start, primary, database, connect, mode):
    proxy = start(pool_mode=mode, load_balance_mode=False, **tls.proxy_settings())
    plain, secure = connect(proxy), connect(proxy, tls=tls.client_context())
    pinned, halfway = connect(proxy), connect(proxy, host=str(proxy.directory))
    for client in (plain, secure, pinned):
        client.query("SET work_mem = '77MB'; PREPARE by_sql(int) AS SELECT $1 + 1")
        client.query("PGPOOL SET log_statement = on")
        wire.check(client.exchange(wire.parse("SELECT $1::text", "named"), wire.sync()))
    pinned.query("CREATE TEMP TABLE mine (n serial); INSERT INTO mine DEFAULT VALUES; LISTEN news")
    backend = pinned.value(BACKEND_PID)
    request = wire.query("SELECT 'in two parts'")
    halfway.send(request[:9])
    silent = connect(proxy, host=str(proxy.directory), login=False)
    before = backends(primary, database)

    upgrade(proxy)
    between = backends(primary, database)  # a look-up may have opened one meanwhile
    upgrade(proxy)
    assert backends(primary, database) == between >= before, "none is lost, and none is opened"
    silent.login()
    halfway.send(request[9:])
    assert wire.rows(halfway.until_ready()) == [("in two parts",)]
    for client in (plain, secure, pinned):
        assert client.value("SHOW work_mem") == "77MB"
        assert client.value("PGPOOL SHOW log_statement") == "on"
        assert client.value("EXECUTE by_sql(1)") == "2"
        replies = client.exchange(wire.bind(["x"], "named"), wire.execute(), wire.sync())
        assert wire.rows(replies) == [("x",)]
        assert client.value("SELECT pg_backend_pid()") == str(client.pid)
        assert can_be_cancelled(client, primary, database)
    assert pinned.query(f"SELECT n, lastval(), ({BACKEND_PID}) FROM mine") == [("1", "1", backend)]
    sql(primary, "NOTIFY news", database)
    assert pinned.recv().kind == "A"

    (relay,) = [row for row in ask(proxy, "generations") if row["role"] == "relay"]
    assert relay["clients"] == 1
    wait_until(lambda: process_titles(proxy) == sorted([*ONE_GENERATION, "relay"]), "one relay")
    assert pgproxy("-f", proxy.conf_path, "finish-upgrade").returncode == 0
    assert fatal_sqlstate(secure) == "57P01"
    wait_until(lambda: process_titles(proxy) == ONE_GENERATION, "the relay to exit")
    assert plain.value("SELECT 1") == "1"


def test_a_failed_upgrade_changes_nothing(start, connect):
    proxy = start()
    client, old = connect(proxy), serving_pid(proxy)
    scripts = {
        "echo no such library >&2; exit 127": "exited with status 127\nno such library",
        "kill -SEGV $$": "terminated by signal 11",
        'exec "$PGPROXY" "$@" -f /nonexistent': "/nonexistent",
    }
    proxy.allow_deaths = True
    for script, cause in scripts.items():
        install(proxy, script)
        done = try_upgrade(proxy)
        assert done.returncode == 1
        assert f"process {old} carries on" in done.stderr
        assert cause in done.stderr
    install(proxy)
    with socket.create_server((proxy.host, 0)) as taken:
        proxy.configure({"http_port": taken.getsockname()[1]})
        assert "Address already in use" in try_upgrade(proxy).stderr
    assert serving_pid(proxy) == old
    assert client.value("SELECT 1") == connect(proxy).value("SELECT 1") == "1"
    assert connect(proxy, host=str(proxy.directory)).value("SELECT 1") == "1"


def test_a_release_with_no_upgrade_is_left_alone(make_proxy):
    """Such a one locks all of its pid file, and dies of SIGUSR2."""
    proxy = make_proxy(start=False)
    script = "import fcntl, sys; f = open(sys.argv[1], 'w'); fcntl.lockf(f, fcntl.LOCK_EX);"
    command = [sys.executable, "-c", f"{script} print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, proxy.settings["pid_file_name"]], **pipes) as earlier:
        earlier.stdout.readline()
        done = try_upgrade(proxy)
        earlier.communicate(b"\n")
    assert (done.returncode, earlier.returncode) == (1, 0)
    assert "cannot be upgraded in place" in done.stderr


def test_limits_and_freshness_hold_over_both_generations(
    start, cluster, primary, standby, make_database, connect
):
    database = make_database("CREATE TABLE t AS SELECT 0 AS n")
    proxy = start(pool_size=2, memory_cache_enabled=True, **STANDBY_READS)
    first, second, deferred, reader = (connect(proxy, database) for _ in range(4))
    for client in (first, second):
        client.query("BEGIN; SELECT pg_current_xact_id()")
    deferred.query("BEGIN")
    overlap(proxy)
    assert "the last upgrade is not over" in try_upgrade(proxy).stderr

    reader.send(wire.query("SELECT pg_current_xact_id()"))
    wait_for_state(proxy, reader, "waiting")
    assert not reader.readable(0.2)
    assert len(backends(primary, database)) == 2
    assert can_be_cancelled(second, primary, database)
    second.query("ROLLBACK")
    wire.check(reader.until_ready())
    reader.query("BEGIN; SELECT pg_current_xact_id()")
    deferred.send(wire.query("UPDATE t SET n = 1"))
    assert not deferred.readable(0.2)
    reader.query("COMMIT")
    wire.check(deferred.until_ready())
    assert len(backends(primary, database)) == 2

    with servers.paused_replay(standby):
        deferred.query("COMMIT")
        assert [reader.value("SELECT n FROM t") for _ in range(3)] == ["1"] * 3
        first.query("UPDATE t SET n = 2; COMMIT")
        assert reader.value("SELECT n FROM t") == "2"
        wait_for_roles(proxy, without="draining")
        assert reader.value("SELECT n FROM t") == "2"
    servers.catch_up(cluster)
    before = proxy.select_counts()[1]
    uncached = "SELECT n, random() FROM t"
    wait_until(lambda: reader.query(uncached) and proxy.select_counts()[1] > before, "balancing")


def test_an_unused_permit_costs_no_connection(start, connect):
    """The old child asks to open a connection, is given another, and lives on as a relay."""
    proxy = start(pool_size=1, num_init_children=1, **tls.proxy_settings())
    relayed = connect(proxy, tls=tls.client_context())
    holder, waiter = connect(proxy), connect(proxy)
    holder.query("BEGIN; SELECT pg_current_xact_id()")
    waiter.query("BEGIN")
    overlap(proxy)
    waiter.send(wire.query("SELECT pg_current_xact_id(); COMMIT"))
    assert not waiter.readable(0.2)
    holder.query("COMMIT")
    wire.check(waiter.until_ready())
    wait_for_roles(proxy, without="draining")
    assert roles(proxy) == ["serving", "relay"]
    assert relayed.value("SELECT pg_current_xact_id()")
    upgrade(proxy)


def test_the_daemons_state_carries_over(start, primary, database, connect, tmp_path):
    """With another work_dir, so that no file can have done it."""
    ran, proceed = tmp_path / "ran", tmp_path / "proceed"
    wait = f"for i in $(seq 400); do test -e {proceed} && break; sleep 0.05; done"
    proxy = start(
        failover_command=f"echo failover %d >>{ran}; {wait}",
        failback_command=f"echo failback %d >>{ran}",
    )
    early, late = connect(proxy, application_name="early"), connect(proxy, application_name="late")
    early.query(f"BEGIN; PREPARE TRANSACTION '{database} early'")
    late.query("BEGIN; SELECT pg_current_xact_id()")
    ask(proxy, "detach_node", 1)
    wait_until(ran.exists)
    ask(proxy, "pause", "--database", "template1")
    proxy.configure({"work_dir": tmp_path, "num_init_children": 1})
    overlap(proxy)
    late.query(f"PREPARE TRANSACTION '{database} late'")
    wait_for_roles(proxy, without="draining")

    assert len(ask(proxy, "proc_count")) == 1
    assert [row["scope"] for row in ask(proxy, "pauses")] == ["database template1"]
    assert proxy.nodes()[1]["status"] == "down"
    ledger = {r["gid"]: r["application"] for r in ask(proxy, "prepared_xacts")}
    for name in ("early", "late"):
        early.query(f"COMMIT PREPARED '{database} {name}'")
        assert ledger[f"{database} {name}"] == name
    ask(proxy, "resume")
    ask(proxy, "attach_node", 1)
    assert ran.read_text() == "failover 1\n", "the next command waits for the one that still runs"
    proceed.touch()
    wait_until(lambda: ran.read_text() == "failover 1\nfailback 1\n")


def test_a_service_manager_is_told(start, connect, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        manager.settimeout(20)

        def told():
            text, ((_, _, credentials),), _, _ = manager.recvmsg(100, 100)
            return int.from_bytes(credentials[:4], sys.byteorder), text.decode()

        proxy = start(env={"NOTIFY_SOCKET": manager.getsockname()})
        client = connect(proxy)
        assert told() == (proxy.pid, "READY=1")
        new = upgrade(proxy)
        try:
            assert told() == (proxy.pid, f"MAINPID={new}")
            assert proxy.process.wait(20) == 0
            assert client.value("SELECT 1") == "1"
        finally:
            os.kill(new, signal.SIGINT)
        assert told() == (new, "STOPPING=1")
        wait_until(lambda: not process_stat(new))


@slow
def test_in_the_background(make_proxy, connect):
    proxy = make_proxy(start=False)
    assert pgproxy("-f", proxy.conf_path).returncode == 0
    try:
        client, old = connect(proxy), serving_pid(proxy)
        new = upgrade(proxy)
        wait_until(lambda: not process_stat(old))
        assert serving_pid(proxy) == new
        assert client.value("SELECT 1") == "1"
    finally:
        assert pgproxy("-f", proxy.conf_path, "stop").returncode == 0
    assert not (proxy.directory / f".s.PGSQL.{proxy.port}").exists()


@slow
def test_listeners_follow_the_new_settings(start, connect):
    """127.0.0.2 is on the loopback interface too."""
    proxy = start()
    client, socket_file = connect(proxy), proxy.directory / f".s.PGSQL.{proxy.port}"
    proxy.serve_http()
    upgrade(proxy, listen_addresses="127.0.0.1,127.0.0.2", unix_socket_permissions="0700")
    assert connect(proxy, host="127.0.0.2").value("SELECT 1") == "1"
    assert socket_file.stat().st_mode & 0o777 == 0o700
    assert fetch(proxy, "/readyz")[0] == 200

    old_port, proxy.port = proxy.port, proxy.extra_port()
    upgrade(proxy, port=proxy.port)
    assert client.value("SELECT 1") == connect(proxy).value("SELECT 1") == "1"
    assert not socket_file.exists()
    with pytest.raises(ConnectionRefusedError):
        wire.Client(old_port)


@pytest.fixture
def private_network():
    with own_network():
        yield


@slow
def test_from_one_address_to_all_and_back(private_network, make_cluster, start, connect):
    proxy = start(make_cluster(0).servers)
    client = connect(proxy)
    upgrade(proxy, listen_addresses="*")
    assert connect(proxy, host="127.0.0.2").value("SELECT 1") == "1"
    upgrade(proxy, listen_addresses=proxy.host)
    assert client.value("SELECT 1") == connect(proxy).value("SELECT 1") == "1"
    with pytest.raises(ConnectionRefusedError):
        connect(proxy, host="127.0.0.2")


@slow
def test_a_program_that_cannot_reach_the_primary_takes_nothing(start, connect, tmp_path):
    proxy = start(failover_command=f"touch {tmp_path}/ran", health_check_period="100ms")
    proxy.allow_deaths = True
    client = connect(proxy)
    for wrong, cause in [
        ({"backend_port0": proxy.extra_port()}, "reaches no primary"),
        ({"sr_check_user": "nobody", "health_check_user": "nobody"}, "logs in to no primary"),
        ({"backend_cluster0": "main", "backend_cluster1": "main"}, "Reload first"),
    ]:
        right = {name: proxy.settings.get(name) for name in wrong}
        proxy.configure(wrong)
        assert cause in try_upgrade(proxy).stderr
        proxy.configure(right)
    assert client.value("SELECT pg_current_xact_id() IS NULL") == "f"
    assert not (tmp_path / "ran").exists()


@slow
def test_a_client_that_cannot_move_stays_and_is_served(start, connect):
    proxy = start(max_client_conn=100, pool_size=1)
    clients = [connect(proxy) for _ in range(8)]
    for n, client in enumerate(clients):
        client.query(f"SET work_mem = '{100 + n}kB'")
    proxy.configure({"max_client_conn": 2})
    done = try_upgrade(proxy)
    assert "3 clients are still with process" in done.stdout, "the admins' three entries are used"
    proxy.wait_for_log("a client stays with the old process.*max_client_conn")
    for _ in range(20):
        for n, client in enumerate(clients):
            assert client.query("SELECT current_setting('work_mem'), txid_current() > 0") == [
                (f"{100 + n}kB", "t")
            ]
    moved = {row["client_pid"] for row in ask(proxy, "clients")}
    next(client for client in clients if client.pid in moved).close()
    wait_until(lambda: ask(proxy, "generations")[1]["clients"] == 2, "one more to move")
    assert pgproxy("-f", proxy.conf_path, "-m", "fast", "finish-upgrade").returncode == 0
    wait_until(lambda: process_titles(proxy) == ONE_GENERATION)


@slow
def test_pauses_and_failover_reach_the_old_generation(make_cluster, start, connect):
    cluster = make_cluster()
    proxy = start(cluster.servers, health_check_period="200ms", health_check_retry_delay="100ms")
    deferred = connect(proxy)
    deferred.query("BEGIN")
    overlap(proxy)
    assert "clients of the old process" in ctl(proxy, "pause", "--timeout", "1").stderr
    cluster.primary.kill()
    cluster.promote(cluster.standbys[0])
    wait_for_node(proxy, 1, role="primary")
    port = deferred.query("SELECT inet_server_port(), pg_current_xact_id()")[0][0]
    assert int(port) == cluster.servers[1].port
    deferred.query("COMMIT")
    wait_for_roles(proxy, without="draining")


@slow
@pytest.mark.parametrize("mode", ["smart", "fast"])
def test_a_stop_is_for_both_generations(start, connect, mode):
    proxy = start(**tls.proxy_settings())
    old, relayed = connect(proxy), connect(proxy, tls=tls.client_context())
    old.query("BEGIN; SELECT pg_current_xact_id()")
    overlap(proxy)
    wait_until(lambda: "relay" in roles(proxy))
    relayed.query("BEGIN; SELECT pg_current_xact_id()")
    proxy.send_signal(signal.SIGTERM if mode == "smart" else signal.SIGINT)
    for client in (old, relayed):
        if mode == "smart":
            proxy.wait_for_log("smart stop")
            client.query("SELECT 1; COMMIT")
        assert fatal_sqlstate(client) == "57P01"
    assert proxy.process.wait(20) == 0
    assert not (proxy.directory / f".s.PGSQL.{proxy.port}").exists()


@slow
def test_a_pipeline_and_a_wal_stream_move(start, primary, database, connect):
    proxy = start()
    piper, receiver = connect(proxy), connect(proxy, replication="true")
    position = receiver.query("IDENTIFY_SYSTEM")[0][2]
    receiver.send(wire.query(f"START_REPLICATION {position}"))
    receiver.until("W")
    unit = wire.statement("SELECT $1::int, pg_sleep(0.001)", ["1"]) + wire.sync()
    piper.send(unit * 50)
    with begin_upgrade(proxy) as command:
        while command.poll() is None:
            assert wire.rows(piper.exchange(unit * 10, ready=10)) == [("1", "")] * 10
        assert (command.returncode, "still with" in command.stdout.read()) == (0, False)
    assert len(wire.rows(piper.until_ready(50))) == 50
    sql(primary, "SELECT pg_logical_emit_message(true, 'test', 'after the upgrade')")
    while b"after the upgrade" not in receiver.recv().body:
        continue


@slow
def test_a_relay_does_not_outlast_a_client_that_reads_nothing(start, primary, database, connect):
    proxy = start(**tls.proxy_settings())
    client = connect(proxy, tls=tls.client_context())
    upgrade(proxy)
    assert len(client.value("SELECT repeat('x', 20000000)")) == 20000000
    client.send(wire.query("SELECT repeat('x', 1000), txid_current() FROM generate_series(1, 1e6)"))
    wait_for_event(primary, database, "ClientWrite")
    assert pgproxy("-f", proxy.conf_path, "-m", "fast", "finish-upgrade").returncode == 0
    wait_until(lambda: process_titles(proxy) == ONE_GENERATION, "the relay to exit", 40)


@slow
def test_passwords_and_tls_to_servers(make_proxy, connect):
    """Only the client's SCRAM proof gives the key with which the pool logs in."""
    with passwords.guarded_cluster(0, ["by_scram"]) as cluster:
        secret = passwords.verifier("secret")
        user = passwords.new_role(cluster, secret)
        settings = {"pool_mode": "transaction", "backend_sslmode": "require"}
        with passwords.start(make_proxy, cluster.servers, {user: secret}, **settings) as proxy:
            client = connect(proxy, "by_scram", user, authenticate=passwords.knowing("secret"))
            client.query("CREATE TEMP TABLE mine AS SELECT 1 AS n")
            backend = client.value(BACKEND_PID)
            for _ in range(2):
                upgrade(proxy)
            assert client.query(f"SELECT n, ({BACKEND_PID}) FROM mine") == [("1", backend)]
            assert "relay" in roles(proxy)
            client.query("DISCARD ALL")
            wait_until(lambda: process_titles(proxy) == ONE_GENERATION, "the relays to exit")
            assert client.value(BACKEND_PID) != backend
            assert not proxy.finish()


@slow
def test_the_place_in_a_group_carries_over(start, connect, tmp_path):
    ran = tmp_path / "ran"
    with Etcd() as etcd:
        settings = {
            **etcd.settings(),
            "failover_command": f"echo failover >>{ran}",
            "wd_escalation_command": f"echo escalation >>{ran}",
            "wd_de_escalation_command": f"echo de-escalation >>{ran}",
        }
        leader = start(proxy_name="a", **settings)
        other = start(proxy_name="b", **settings)
        assert wait_for_group([leader, other]) is leader
        client = connect(leader)
        ask(other, "detach_node", 1)
        wait_until(lambda: ran.exists() and "failover" in ran.read_text())
        ask(other, "pause", "--database", "template1")
        for proxy in (leader, other, leader):
            upgrade(proxy)
            assert [row["scope"] for row in ask(proxy, "pauses")] == ["database template1"]
            assert client.value("SELECT pg_current_xact_id() IS NULL") == "f"
            assert wait_for_group([leader, other]) is leader
        assert connect(other).value(f"SELECT pg_terminate_backend({client.pid})") == "t"
        assert fatal_sqlstate(client) == "57P01"
        ask(leader, "resume")
        assert ran.read_text().split() == ["escalation", "failover"]
        assert "is lost" not in other.log()
        assert "has left" not in other.log()

        upgrade(other, proxy_name="c")
        wait_until(lambda: states(leader) == {"a": "leader", "c": "standby"})
        for proxy in (leader, other):
            proxy.stop()
