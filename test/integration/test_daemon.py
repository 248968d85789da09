"""Starting, listening and stopping."""

import os
import signal
import socket
import stat
from contextlib import suppress

import pytest

from pgproxy_setup import process_stat
from support import wire
from support.processes import pgproxy, start
from support.servers import wait_until


def test_command_line():
    assert pgproxy("--version").stdout.startswith("pgproxy ")
    assert "--dont-detach" in pgproxy("-h").stdout
    for wrong in (["restart"], ["-m", "slow", "stop"], ["stop", "now"], ["--nonsense"]):
        assert pgproxy(*wrong).returncode == 2


def test_background_start_and_stop(make_proxy, connect):
    proxy = make_proxy(start=False)
    pid_file = proxy.directory / "pgproxy.pid"
    pid_file.write_text(f"{os.getpid()}\n")
    assert "stale" in pgproxy("-f", proxy.conf_path, "stop").stderr
    assert pgproxy("-f", proxy.conf_path).returncode == 0
    pid = int(pid_file.read_text())
    try:
        assert connect(proxy).value("SELECT 1") == "1"
        second = pgproxy("-f", proxy.conf_path)
        assert second.returncode == 1
        assert f"already running as process {pid}" in second.stderr
        proxy.configure({"pool_size": "broken"})
        assert pgproxy("-f", proxy.conf_path, "-m", "fast", "stop").returncode == 0
        assert not pid_file.exists()
        assert not (proxy.directory / f".s.PGSQL.{proxy.port}").exists()
        wait_until(lambda: not process_stat(pid))
    finally:
        if process_stat(pid):
            os.kill(pid, signal.SIGKILL)


def test_background_start_reports_failure(make_proxy):
    running = start(make_proxy(start=False))
    done = pgproxy("-f", make_proxy(start=False, port=running.port).conf_path)
    assert done.returncode == 1
    assert f"port {running.port}: Address already in use" in done.stderr


def test_smart_stop_waits_for_transactions(make_proxy, connect):
    proxy = start(make_proxy(start=False))
    client = connect(proxy)
    client.query("BEGIN")
    proxy.send_signal(signal.SIGTERM)
    proxy.wait_for_log("smart stop")
    assert client.value("SELECT 1") == "1"
    client.query("COMMIT")
    assert client.recv().sqlstate == "57P01"
    assert proxy.process.wait(20) == 0


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_fast_stop_tells_clients(make_proxy, connect, mode):
    proxy = start(make_proxy(start=False))
    client = connect(proxy)
    assert proxy.stop(mode) == 0
    assert client.recv().sqlstate == "57P01"


def test_all_exit_with_the_supervisor_and_a_restart_works(make_proxy, connect):
    proxy = start(make_proxy(start=False, unix_socket_permissions="0770"))
    pids = proxy.pids()
    proxy.send_signal(signal.SIGKILL)
    proxy.process.wait()
    wait_until(lambda: not any(map(process_stat, pids)))
    start(proxy)
    assert connect(proxy, host=str(proxy.directory)).value("SELECT 1") == "1"
    assert stat.S_IMODE((proxy.directory / f".s.PGSQL.{proxy.port}").stat().st_mode) == 0o770


def test_ipv6(make_proxy):
    available = False
    with suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        available = True
    if not available:
        pytest.skip("there is no IPv6 loopback address")
    proxy = start(make_proxy(start=False, listen_addresses="localhost, 127.0.0.1, ::1"))
    with wire.Client(proxy.port, host="::1") as client:
        assert client.value("SELECT 1") == "1"
