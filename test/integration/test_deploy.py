"""What a load balancer and a rolling deploy need: the smart stop, and quiet probes."""

import signal
import socket

import pytest

from support import servers, wire
from support.admin import ask, fetch, wait_for_state, with_http
from support.servers import fatal_sqlstate, try_login, wait_until


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_smart_stop(make_proxy, database, connect, primary, mode):
    proxy = with_http(make_proxy, pool_mode=mode)
    idle, writer, sleeper = connect(proxy), connect(proxy), connect(proxy)
    writer.query("BEGIN; CREATE TABLE t(i int)")
    sleeper.send(wire.query("DO 'BEGIN PERFORM pg_sleep(60); END'"))
    servers.wait_for_event(primary, database, "PgSleep")
    assert fetch(proxy, "/readyz")[0] == 200

    ask(proxy, "stop")
    assert fatal_sqlstate(idle) == "57P01"
    assert fetch(proxy, "/readyz") == (503, "stopping\n")
    assert fetch(proxy, "/healthz")[0] == 200
    assert try_login(proxy) == "57P03"

    sleeper.cancel()
    assert wire.sqlstates(sleeper.until_closed()) == ["57014", "57P01"]
    writer.query("INSERT INTO t VALUES (1)")
    writer.send(wire.query("COMMIT"), wire.query("INSERT INTO t VALUES (2)"))
    replies = writer.until_closed()
    assert (wire.kinds(replies), wire.sqlstates(replies)) == ("CZE", ["57P01"])
    assert proxy.process.wait(20) == 0
    assert servers.sql(primary, "SELECT i FROM t", database) == [("1",)]


def test_smart_stop_ends_by_shutdown_timeout(make_proxy, connect):
    proxy = make_proxy(shutdown_timeout="300ms")
    client = connect(proxy)
    client.query("BEGIN")
    assert proxy.stop("smart", timeout=10) == 0
    assert fatal_sqlstate(client) == "57P01"
    assert "shutdown_timeout has passed: disconnecting 1 clients" in proxy.log()


def test_smart_stop_waits_for_no_pause_and_no_probe(proxy, connect):
    client = connect(proxy)
    connect(proxy, host=str(proxy.directory), login=False)
    ask(proxy, "pause")
    client.send(wire.query("SELECT 1"))
    wait_for_state(proxy, client, "paused")
    proxy.send_signal(signal.SIGTERM)
    assert fatal_sqlstate(client) == "57P01"
    assert proxy.process.wait(10) == 0


def test_bare_probes_log_nothing(make_proxy, connect):
    proxy = with_http(
        make_proxy, log_min_messages="info", log_pcp_processes=True, authentication_timeout="300ms"
    )
    for port in (proxy.port, proxy.pcp_port, proxy.settings["http_port"]):
        socket.create_connection((proxy.host, port)).close()
        with socket.create_connection((proxy.host, port)) as reset:
            reset.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes([1] + 7 * [0]))
    assert connect(proxy, host=str(proxy.directory), login=False).until_closed() == []
    assert proxy.stop() == 0
    lines = wait_until(lambda: proxy.log().splitlines())
    assert [line for line in lines if " child " in line or " admin " in line] == []
