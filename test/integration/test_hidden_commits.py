"""A commit that waits for a synchronous standby stays hidden, whatever becomes of its client."""

import os
import signal
import socket
import struct

import pytest

from pgproxy_setup import Cluster
from support import servers, tls, wire
from support.admin import ask
from support.processes import children, client_of_each_child, open_anew, titles
from support.routes import known
from support.servers import backends, sql, wait_for_event, wait_until

INSERT = "INSERT INTO t VALUES (1)"
SCHEMA = f"""
CREATE ROLE watcher LOGIN;
CREATE TABLE t (i int);
CREATE FUNCTION writes() RETURNS int LANGUAGE sql AS '{INSERT} RETURNING i';
CREATE FUNCTION claims_to_read(lie bool) RETURNS int STABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN CASE WHEN lie THEN writes() END; END';
"""
WITHHELD = r"backend {} of node 0 is not cancelled"


@pytest.fixture(scope="module")
def own_cluster():
    with Cluster(1, servers.SERVER_SETTINGS) as cluster:
        sql(cluster.primary, SCHEMA)
        yield cluster


def name_standby(server, name):
    """No standby has that name. The checkpointer is the process that applies the setting."""
    server.configure({"synchronous_standby_names": name})
    server.reload()
    wait_until(lambda: sql(server, "SHOW synchronous_standby_names") == [(name,)])
    sql(server, "CHECKPOINT")


@pytest.fixture
def server(own_cluster):
    yield own_cluster.primary
    name_standby(own_cluster.primary, "")
    servers.terminate(own_cluster.primary, "state = 'active' AND pid <> pg_backend_pid()")
    sql(own_cluster.primary, "DELETE FROM t")


@pytest.fixture
def start(make_proxy, own_cluster, server):
    def make(**settings):
        defaults = {"pool_mode": "transaction", "num_init_children": 1, "log_min_messages": "info"}
        defaults |= {"sr_check_user": "watcher", "health_check_user": "watcher"}
        proxy = make_proxy(own_cluster.servers, backend_weight1=0, **{**defaults, **settings})
        proxy.allow_deaths = True
        return proxy

    return make


def begin_waiting(server, client, *statements):
    """The standby is named only once the connection is open, as Patroni may do."""
    client.query("SELECT count(*) FROM t")
    name_standby(server, "absent")
    for text in statements[:-1]:
        client.query(text)
    client.send(wire.query(statements[-1]))
    return wait_for_event(server, "postgres", "SyncRep")


def is_waiting(server, pid):
    return pid in backends(server, "postgres", "wait_event = 'SyncRep'")


def row_count(server):
    return int(sql(server, "SELECT count(*) FROM t")[0][0])


def assert_stays_hidden(proxy, server, pid):
    """Waits until the proxy has either cancelled it or said that it will not."""
    wait_until(lambda: WITHHELD.format(pid) in proxy.log() or not is_waiting(server, pid))
    assert row_count(server) == 0
    assert is_waiting(server, pid)
    name_standby(server, "")
    wait_until(lambda: row_count(server) == 1, "the commit to end")


def kill_child(proxy, _client):
    os.kill(children(proxy)["child 0"], signal.SIGKILL)


def kill_supervisor(proxy, _client):
    proxy.send_signal(signal.SIGKILL)


def stall(_proxy, client):
    """Sends part of a message, so that client_stall_timeout ends the client."""
    client.send(wire.query("SELECT 1")[:-2])


ENDINGS = {
    "child killed": kill_child,
    "supervisor killed": kill_supervisor,
    "fast stop": lambda proxy, _: proxy.stop("fast"),
    "shutdown_timeout": lambda proxy, _: proxy.stop("smart"),
    "client_stall_timeout": stall,
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    "statements", [[INSERT], ["BEGIN", INSERT, "COMMIT"]], ids=["alone", "block"]
)
def test_commit_stays_hidden(start, server, connect, ending, statements):
    proxy = start(shutdown_timeout="100ms", client_stall_timeout="100ms")
    client = connect(proxy)
    pid = begin_waiting(server, client, *statements)
    ENDINGS[ending](proxy, client)
    assert_stays_hidden(proxy, server, pid)


def test_tls_relay_killed(start, server, connect):
    with tls.switched_on(server):
        proxy = start(num_init_children=2, pool_size=1)
        client, opener = client_of_each_child(proxy, lambda: connect(proxy))
        known(client, "SELECT count(*) FROM t", INSERT)
        pid = open_anew(proxy, opener, server)
        assert begin_waiting(server, client, INSERT) == pid
        os.kill(children(proxy)["child 1"], signal.SIGKILL)
        assert_stays_hidden(proxy, server, pid)


def test_client_gone(start, server, connect):
    """The proxy finds out when it cannot pass on the reply to the statement before."""
    proxy = start()
    client, holder = connect(proxy), connect(server)
    holder.query("SELECT pg_advisory_lock(1)")
    name_standby(server, "absent")
    client.send(wire.query("SELECT pg_advisory_xact_lock(1)"), wire.query(INSERT))
    pid = wait_for_event(server, "postgres", "advisory")
    client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    child = children(proxy)["child 0"]
    os.kill(child, signal.SIGSTOP)
    try:
        client.drop()
        holder.close()
        wait_until(lambda: is_waiting(server, pid), "its commit")
    finally:
        os.kill(child, signal.SIGCONT)
    assert_stays_hidden(proxy, server, pid)


def test_statement_that_has_yet_to_commit_is_not_cancelled_either(start, server, connect):
    """It could reach its commit between any look at it and the cancel."""
    proxy = start()
    client, holder = connect(proxy), connect(server)
    holder.query("SELECT pg_advisory_lock(1)")
    name_standby(server, "absent")
    client.send(wire.query(f"SELECT pg_advisory_xact_lock(1); {INSERT}"))
    pid = wait_for_event(server, "postgres", "advisory")
    kill_child(proxy, client)
    withheld = WITHHELD.format(pid)
    wait_until(lambda: withheld in proxy.log() or pid not in backends(server, "postgres"))
    holder.close()
    wait_until(lambda: is_waiting(server, pid), "its commit")
    assert_stays_hidden(proxy, server, pid)


@pytest.mark.parametrize("batching", [False, True])
def test_read_that_writes_after_all(start, server, connect, batching):
    proxy = start(read_batching=batching, read_only_function_list="claims_to_read")
    client = connect(proxy)
    harmless = ["SELECT claims_to_read(false)"] * 3
    known(client, harmless[0])
    pid = begin_waiting(server, client, *harmless, "SELECT claims_to_read(true)")
    client.drop()
    assert_stays_hidden(proxy, server, pid)


@pytest.mark.parametrize("monitor", ["frozen", "without a login"])
def test_when_the_monitor_cannot_say(start, server, connect, monitor):
    nobody = {"sr_check_user": "nobody", "health_check_user": "nobody", "wait": False}
    proxy = start() if monitor == "frozen" else start(**nobody)
    client = connect(proxy)
    pid = begin_waiting(server, client, INSERT)
    monitor_pid = titles(proxy)["monitor"]
    if monitor == "frozen":
        os.kill(monitor_pid, signal.SIGSTOP)
    try:
        kill_child(proxy, client)
        assert_stays_hidden(proxy, server, pid)
    finally:
        os.kill(monitor_pid, signal.SIGCONT)


def test_detach_cancels_nothing(start, server, connect):
    proxy = start()
    client = connect(proxy)
    pid = begin_waiting(server, client, INSERT)
    ask(proxy, "detach_node", 0)
    assert "C" not in wire.kinds(client.until("E"))
    proxy.stop("fast")
    assert is_waiting(server, pid)
    assert row_count(server) == 0


@pytest.mark.parametrize("who", ["client", "operator"])
def test_cancel_that_was_asked_for_is_relayed(start, server, connect, who):
    proxy = start()
    client = connect(proxy)
    pid = begin_waiting(server, client, INSERT)
    if who == "client":
        client.cancel()
        assert sorted(wire.kinds(client.until_ready())) == sorted("CNZ")
    else:
        ask(proxy, "kill", "--server-pid", pid)
    wait_until(lambda: row_count(server) == 1)


def test_abandoned_read_is_still_cancelled(start, server, connect):
    client = connect(start(read_only_function_list="pg_sleep"))
    known(client, "SELECT pg_sleep(0)")
    name_standby(server, "absent")
    client.send(wire.query("SELECT pg_sleep(60)"))
    pid = wait_for_event(server, "postgres", "PgSleep")
    client.drop()
    wait_until(lambda: pid not in backends(server, "postgres"), "the read to end")


@pytest.mark.parametrize("ending", ["child killed", "supervisor killed", "fast stop"])
def test_write_is_still_cancelled_with_no_synchronous_standby(start, server, connect, ending):
    proxy = start()
    client = connect(proxy)
    client.send(wire.query(f"{INSERT}; SELECT pg_sleep(60)"))
    pid = wait_for_event(server, "postgres", "PgSleep")
    ENDINGS[ending](proxy, client)
    wait_until(lambda: pid not in backends(server, "postgres"), "the write to end")
    assert row_count(server) == 0


def test_waiting_backend_keeps_its_place_in_the_pool(start, server, connect):
    """For longer than the 5 s that a closed connection is otherwise given."""
    proxy = start(pool_size=1, query_wait_timeout="6s", client_stall_timeout="100ms")
    client, other = connect(proxy), connect(proxy)
    pid = begin_waiting(server, client, INSERT)
    stall(proxy, client)
    assert other.error(INSERT) == "53300"
    assert_stays_hidden(proxy, server, pid)
    assert other.value("SELECT count(*) FROM t") == "1"
