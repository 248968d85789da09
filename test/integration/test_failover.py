"""Servers, networks and the proxy's own processes fail under a load that keeps a record."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from pgproxy_setup import clean_environment, pg_bindir, process_stat
from support import wire
from support.admin import ask
from support.faults import (
    QUICK_CHECKS,
    STANDBY_READS,
    WRITE_PORT,
    Load,
    expect_failure,
    own_network,
    wait_for_node,
    wait_for_standby_load,
    written_on,
)
from support.passwords import reload
from support.processes import children, descriptors, titles
from support.routes import ANY_READ, reaches
from support.servers import catch_up, observer, paused_replay, sql, wait_until

SAMPLE = Path(__file__).parents[2] / "sample-conf" / "failover.sh"
BOTH_MODES = pytest.mark.parametrize("pool_mode", ["session", "transaction"])


@BOTH_MODES
def test_standby_killed(stage, connect, pool_mode):
    cluster, proxy = stage(pool_mode=pool_mode, **STANDBY_READS)
    writer = connect(proxy)
    writer.query("BEGIN; INSERT INTO log VALUES (-1)")
    with Load(proxy) as load:
        wait_for_standby_load(proxy)
        cluster.standbys[0].kill()
        wait_for_node(proxy, 1, status="down")
        load.wait_for_progress()
        writer.query("COMMIT")
        cluster.standbys[0].start()
        wait_for_standby_load(proxy)
    assert load.read_errors + load.write_errors == []
    load.check_writes(cluster.primary)


def test_standby_frozen(stage):
    cluster, proxy = stage(health_check_timeout=1, health_check_max_retries=1, **STANDBY_READS)
    with Load(proxy) as load:
        wait_for_standby_load(proxy)
        cluster.standbys[0].freeze()
        wait_for_node(proxy, 1, status="down")
        load.wait_for_progress()
        cluster.standbys[0].thaw()
        wait_for_standby_load(proxy)
    assert load.read_errors + load.write_errors == []
    load.check_writes(cluster.primary)


def test_a_standby_rejoins_only_when_it_has_caught_up(stage):
    cluster, proxy = stage()
    standby = cluster.standbys[0]
    standby.stop()
    wait_for_node(proxy, 1, status="down")
    standby.configure({"recovery_min_apply_delay": "1h"})
    sql(cluster.primary, "INSERT INTO log VALUES (1)")
    standby.start()
    standby.wait_until_streaming(cluster.primary)
    wait_for_node(proxy, 1, status="down", pg_status="up", replication_state="streaming")
    proxy.wait_for_log("node 1 .* is not yet streaming and caught up")
    assert "is up again" not in proxy.log()
    standby.configure({"recovery_min_apply_delay": 0})
    standby.reload()
    wait_for_node(proxy, 1, status="up")


def test_the_proxy_starts_with_nodes_down_or_hung(make_cluster, make_proxy, connect):
    cluster = make_cluster(2)
    primary, stopped, hung = cluster.servers
    stopped.stop()
    hung.freeze()
    proxy = make_proxy(
        [hung, stopped, primary], wait=False, health_check_timeout=60, **QUICK_CHECKS
    )
    assert written_on(connect(proxy)) == primary.port
    wait_for_node(proxy, 1, status="down")
    assert proxy.nodes()[0]["status"] == "waiting"
    stopped.start()
    wait_for_node(proxy, 1, status="up")


@BOTH_MODES
def test_planned_switchover(stage, connect, pool_mode, record_property):
    cluster, proxy = stage(2, pool_mode=pool_mode, **STANDBY_READS)
    old, new, third = cluster.servers
    idle, open_transaction, pinned = connect(proxy), connect(proxy), connect(proxy)
    idle.query("SET work_mem = '7MB'")
    idle.query(f"PREPARE p AS {WRITE_PORT}, current_setting('work_mem')")
    open_transaction.query("BEGIN; INSERT INTO log VALUES (-1)")
    pinned.query("CREATE TEMP TABLE mine ()")
    with Load(proxy) as load:
        wait_for_standby_load(proxy)
        load.expect_shutdown(old)
        old.stop()
        proxy.wait_for_log("there is no primary")
        load.wait_for_reads()
        with observer(new) as direct:
            direct.query("SELECT pg_promote(wait => false)")
            wait_until(lambda: direct.value("SELECT pg_is_in_recovery()") == "f")
        promoted = time.monotonic()
        load.wait_for_progress()
        third.follow(new)
        old.follow(new)
        wait_for_standby_load(proxy, 2)
        wait_for_node(proxy, 0, status="up", role="standby")
    delay = load.first_write_after(promoted) - promoted
    record_property("first write after", round(delay, 3))
    record_property("write errors", len(load.write_errors))
    assert delay < 1  # the default sr_check_period
    assert load.read_errors == []
    load.check_shutdown_errors()
    load.check_writes(new)
    port, _, work_mem = idle.query("EXECUTE p")[0]
    assert (int(port), work_mem) == (new.port, "7MB")
    expect_failure(open_transaction, "COMMIT")
    expect_failure(pinned, "SELECT FROM mine")


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_primary_restarted(stage, connect, mode, record_property):
    cluster, proxy = stage(**STANDBY_READS)
    idle = connect(proxy)
    written_on(idle)
    with Load(proxy) as load:
        wait_for_standby_load(proxy)
        load.expect_shutdown(cluster.primary)
        cluster.primary.stop(mode)
        if mode == "immediate":
            wait_for_node(proxy, 0, status="down")
        cluster.primary.start()
        load.wait_for_progress()
        wait_for_standby_load(proxy)
    record_property("write errors", len(load.write_errors))
    assert load.read_errors == []
    load.check_shutdown_errors()
    load.check_writes(cluster.primary)
    assert written_on(idle) == cluster.primary.port


def test_writes_wait_no_longer_than_the_limit(stage, connect):
    cluster, proxy = stage(**STANDBY_READS)
    client = connect(proxy)
    reaches(client, cluster.standbys[0], ANY_READ)
    reload(proxy, search_primary_node_timeout="300ms")
    cluster.primary.stop()
    wait_for_node(proxy, 0, status="down")
    assert client.value("SELECT inet_server_port()") == str(cluster.standbys[0].port)
    expect_failure(client, "INSERT INTO log VALUES (1)")


@pytest.mark.parametrize("privileged", [True, False])
def test_two_primaries_with_keep(stage, connect, privileged):
    cluster, proxy = stage(2, start=False, on_rival_primary="keep", **STANDBY_READS)
    first, second, third = cluster.servers
    sql(first, "CREATE ROLE watcher LOGIN")
    catch_up(cluster)
    proxy.configure({"sr_check_user": "postgres" if privileged else "watcher"})
    proxy.start()
    client = connect(proxy)
    reaches(client, third, ANY_READ)

    second.promote()
    proxy.wait_for_log("ERROR.*two primaries: node 1 .* also claims to be primary")
    assert written_on(client) == first.port
    reaches(client, third, ANY_READ)

    first.stop()
    proxy.wait_for_log("writes go to node 1")
    assert written_on(client) == second.port
    first.start()
    third.wait_until_streaming(first)
    proxy.wait_for_log("node 0 .* claims to be primary on an older timeline")
    assert {client.value("SELECT inet_server_port()") for _ in range(30)} == {str(second.port)}

    third.rebuild(second)
    reaches(client, third, ANY_READ)

    third.stop()
    second.stop()
    proxy.stop()
    proxy.configure({"search_primary_node_timeout": "800ms"})
    proxy.start()
    with pytest.raises(wire.ServerError):
        written_on(connect(proxy))


@pytest.mark.parametrize("role", ["monitor", "logger", "admin"])
def test_a_service_process_killed(stage, role):
    cluster, proxy = stage(**STANDBY_READS)
    proxy.allow_deaths = True
    with Load(proxy) as load:
        for _ in range(2):
            victim = wait_until(lambda: titles(proxy).get(role), f"a {role}")
            os.kill(victim, signal.SIGKILL)
            wait_until(lambda victim=victim: not process_stat(victim))
            wait_for_standby_load(proxy)
            load.wait_for_progress()
        cluster.standbys[0].kill()
        proxy.wait_for_log("node 1 .* is down")
    assert load.read_errors + load.write_errors == []
    assert proxy.log().count("writes go to node 0") <= 1
    load.check_writes(cluster.primary)


def test_a_child_killed(make_proxy, connect):
    proxy = make_proxy(clients_per_child=1, num_init_children=4)
    proxy.allow_deaths = True
    clients = [connect(proxy) for _ in range(4)]
    for client in clients:
        client.query(f"BEGIN; {WRITE_PORT}")
    before = set(children(proxy).values())
    victim = min(before)
    held = descriptors(victim).values()
    table = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    its_peers = {int(row[2][-4:], 16) for row in table if f"socket:[{row[9]}]" in held}
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: set(children(proxy).values()) - before, "a new child")
    lost = [client for client in clients if client.sock.getsockname()[1] in its_peers]
    assert 0 < len(lost) < len(clients)
    for client in clients:
        if client in lost:
            assert client.until_closed() == []
        else:
            client.query("COMMIT")


def test_a_frozen_monitor_costs_no_correctness(stage, connect):
    cluster, proxy = stage(**STANDBY_READS)
    client = connect(proxy)
    read = "SELECT inet_server_port() FROM (SELECT count(*) FROM log) AS all_of_it"
    reaches(client, cluster.standbys[0], read)
    monitor = titles(proxy)["monitor"]
    os.kill(monitor, signal.SIGSTOP)
    try:
        client.query("INSERT INTO log VALUES (1)")
        catch_up(cluster)
        assert client.value(read) == str(cluster.primary.port)
    finally:
        os.kill(monitor, signal.SIGCONT)
    reaches(client, cluster.standbys[0], read)


def test_a_new_monitor_does_not_take_a_lagging_standby_for_fresh(stage, connect):
    cluster, proxy = stage(
        delay_threshold_by_time=100, sr_check_period="100ms", health_check_timeout="1min",
        **STANDBY_READS,
    )  # fmt: skip
    proxy.allow_deaths = True
    primary, standby = cluster.servers
    client = connect(proxy)
    reaches(client, standby, ANY_READ)
    with paused_replay(standby):
        sql(primary, "INSERT INTO log VALUES (1)")
        reaches(client, primary, ANY_READ)
        postmaster = primary.process.pid  # Stopped, it keeps the new monitor from a sample.
        os.kill(postmaster, signal.SIGSTOP)
        try:
            os.kill(titles(proxy)["monitor"], signal.SIGKILL)
            proxy.wait_for_log("monitor .* terminated")
            lines = proxy.log().count("node 1 is behind")

            def reported_again():
                assert client.value(ANY_READ) == str(primary.port)
                return proxy.log().count("node 1 is behind") > lines + 1

            wait_until(reported_again)
        finally:
            os.kill(postmaster, signal.SIGCONT)


def test_commands_run_once_and_in_order(stage, tmp_path):
    record, gate = tmp_path / "record", tmp_path / "gate"
    odd = 'a "b" $(c); d'
    hold = f"until [ -e {gate} ]; do sleep 0.02; done"
    cluster, proxy = stage(
        backend_data_directory0=odd,
        failover_command=f"echo failover %d %p %m %M %P %D >>{record}; {hold}; echo to the log >&2",
        follow_primary_command=f"echo follow %d %m %r %P %S >>{record}",
        failback_command=f"echo failback %d %h %P >>{record}",
    )
    proxy.allow_deaths = True
    old, new = cluster.servers
    old.stop()
    wait_until(record.exists)
    os.kill(titles(proxy)["monitor"], signal.SIGKILL)
    new.promote()
    proxy.wait_for_log("writes go to node 1")
    gate.touch()
    proxy.wait_for_log("failover_command: to the log")
    old.follow(new)
    proxy.wait_for_log("failback_command for node 0 succeeded")
    assert record.read_text().splitlines() == [
        f"failover 0 {old.port} 1 0 0 {odd}",
        f"follow 0 1 {new.port} 0 {old.port}",
        "failback 0 127.0.0.1 1",
    ]


def test_a_waiting_command_is_not_run_for_another_server(stage, tmp_path):
    record, gate = tmp_path / "record", tmp_path / "gate"
    hold = f"until [ -e {gate} ]; do sleep 0.02; done"
    cluster, proxy = stage(2, failover_command=f"echo %d %p >>{record}; {hold}")
    primary, first, _ = cluster.servers
    for node in (1, 2):
        ask(proxy, "detach_node", node)
    reload(proxy, backend_hostname2=primary.directory, backend_port2=primary.port)
    wait_for_node(proxy, 2, status="up")
    ask(proxy, "detach_node", 0)
    gate.touch()
    proxy.wait_for_log("failover_command for node 0 succeeded")
    assert record.read_text().splitlines() == [f"1 {first.port}", f"0 {primary.port}"]


def test_a_waiting_command_learns_of_a_promotion(stage, tmp_path):
    record, gate = tmp_path / "record", tmp_path / "gate"
    hold = f"until [ -e {gate} ]; do sleep 0.02; done"
    cluster, proxy = stage(2, failover_command=f"echo %d %P >>{record}; {hold}")
    for node in (1, 0):
        ask(proxy, "detach_node", node)
    cluster.servers[2].promote()
    proxy.wait_for_log("writes go to node 2")
    gate.touch()
    proxy.wait_for_log("failover_command for node 0 succeeded")
    assert record.read_text().splitlines() == ["1 0", "0 2"]


def test_a_command_has_a_time_limit_and_a_flag_forbids_it(stage):
    cluster, proxy = stage(
        2,
        failover_command="sleep 60 & echo pid $!; wait",
        failover_command_timeout="300ms",
        backend_flag1="DISALLOW_TO_FAILOVER",
    )
    cluster.servers[1].stop()
    proxy.wait_for_log(r"health check of node 1 failed \(4 of 4\)")
    cluster.servers[2].stop()
    sleeper = int(proxy.wait_for_log(r"failover_command: pid (\d+)")[1])
    proxy.wait_for_log("failover_command for node 2 has run past failover_command_timeout")
    wait_until(lambda: not process_stat(sleeper), "the command's own child to end")
    assert "failover_command for node 1" not in proxy.log()
    assert [node["status"] for node in proxy.nodes()] == ["up", "up", "down"]


def addresses(cluster):
    return [f"{server.host}:{server.port}" for server in cluster.servers]


def with_psql():
    return {"PATH": f"{pg_bindir()}:{os.environ['PATH']}"}


def test_the_sample_script_promotes_the_standby_with_the_most_wal(stage, connect):
    cluster, proxy = stage(2, start=False)
    old, behind, ahead = cluster.servers
    fence = proxy.write_file("fence", '#!/bin/sh\necho "fenced $1 $2"\n', 0o700)
    nodes = " ".join(addresses(cluster))
    proxy.configure({"failover_command": f"{SAMPLE} {fence} %d %P %m %D {nodes}"})
    proxy.start(env=with_psql())
    client = connect(proxy)
    behind.configure({"primary_conninfo": ""})
    behind.reload()
    wait_until(lambda: not sql(behind, "SELECT FROM pg_stat_wal_receiver"))
    client.query("INSERT INTO log VALUES (1)")
    ahead.catch_up(old)
    old.kill()
    proxy.wait_for_log(f"(?s)fenced 127.0.0.1 {old.port}.*failover_command for node 0 succeeded")
    assert written_on(client) == ahead.port
    assert client.value("SELECT count(*) FROM log") == "1"
    assert behind.is_standby()


@pytest.mark.parametrize(
    ("fence", "failed", "status", "words"),
    [
        ("false", "0", 1, "could not be fenced"),
        ("true", "0", 1, "still streaming from the old primary"),
        ("false", "1", 0, "was not the primary"),
    ],
)
def test_the_sample_script_holds_back(cluster, fence, failed, status, words):
    done = subprocess.run(
        [SAMPLE, fence, failed, "0", "1", "", *addresses(cluster)],
        env={**clean_environment(), **with_psql(), "STREAM_WAIT": "0"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == status
    assert words in done.stdout
    assert cluster.standbys[0].is_standby()


@pytest.fixture
def dropping():
    with own_network() as drop:
        yield drop


KEEPALIVES = {
    "tcp_keepalives_idle": 1,
    "tcp_keepalives_interval": 1,
    "tcp_keepalives_count": 1,
    "tcp_user_timeout": "1s",
}


@pytest.mark.parametrize(
    "detector",
    [
        pytest.param({"health_check_timeout": 1, "health_check_max_retries": 0}, id="health check"),
        pytest.param(
            {"health_check_period": 0, "health_check_timeout": 60, **KEEPALIVES}, id="tcp"
        ),
    ],
)
def test_a_standbys_packets_are_dropped(dropping, stage, connect, detector):
    cluster, proxy = stage(start=False, **detector, **STANDBY_READS)
    proxy.configure({"backend_hostname0": cluster.primary.directory})
    proxy.start()
    client = connect(proxy, host=str(proxy.directory))
    reaches(client, cluster.standbys[0], ANY_READ)
    with dropping():
        assert client.value("SELECT inet_server_port()") is None  # the primary's Unix socket
    reaches(client, cluster.standbys[0], ANY_READ)


def test_a_silent_clients_locks_are_released(dropping, stage, connect):
    cluster, proxy = stage(0, start=False, **KEEPALIVES)
    proxy.configure({"backend_hostname0": cluster.primary.directory})
    proxy.start()
    connect(proxy).query("BEGIN; LOCK log")
    with dropping():
        assert connect(proxy, host=str(proxy.directory)).value("SELECT count(*) FROM log") == "0"


def test_a_shutdown_notice_can_skip_the_retries(stage):
    cluster, proxy = stage(2, failover_on_backend_shutdown=True, health_check_max_retries=1000)
    cluster.servers[1].kill()
    cluster.servers[2].stop()
    wait_for_node(proxy, 2, status="down")
    wait_for_node(proxy, 1, status="up", pg_status="down")


def test_a_blind_monitor_follows_a_switchover(stage):
    cluster, proxy = stage(wait=False, sr_check_user="absent", health_check_user=None)
    old, new = cluster.servers
    with Load(proxy, readers=0) as load:
        load.expect_shutdown(old)
        old.stop()
        proxy.wait_for_log("node 0 .* is down")
        new.promote()
        load.wait_for_progress()
    load.check_shutdown_errors()
    load.check_writes(new)


@BOTH_MODES
def test_a_promoted_standbys_warm_pool_shows_its_new_role(stage, connect, pool_mode):
    cluster, proxy = stage(pool_mode=pool_mode, **STANDBY_READS)
    old, new = cluster.servers
    with connect(proxy) as client:
        reaches(client, new, ANY_READ)
    old.stop()
    new.promote()
    proxy.wait_for_log("writes go to node 1")
    client = connect(proxy)
    assert client.parameters.get("in_hot_standby", "off") == "off"
    assert written_on(client) == new.port


@BOTH_MODES
def test_settings_survive_the_restart_of_a_lone_server(stage, connect, pool_mode):
    cluster, proxy = stage(0, pool_mode=pool_mode)
    idle = connect(proxy)
    idle.query("SET work_mem = '7MB'")
    idle.query("SELECT 1")  # behind the proxy's own reading back, so nothing is in flight after it
    cluster.primary.stop()
    proxy.wait_for_log("node 0 .* is down")
    cluster.primary.start()
    assert idle.value("SHOW work_mem") == "7MB"
