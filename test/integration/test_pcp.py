"""The PCP port, through Pgpool-II's own programs and byte by byte."""

import hashlib
import os
import re
import signal
import socket
import time
from contextlib import ExitStack

import pytest

from support import wire
from support.admin import address, ask, ctl, pcp, pgproxyctl, run
from support.passwords import reload
from support.processes import children, titles
from support.servers import wait_until


def md5(data):
    return hashlib.md5(wire.raw(data)).hexdigest()


@pytest.fixture
def proxy(make_proxy):
    return make_proxy(pcp_client_version="4.3", delay_threshold_by_time=0)


def raw_client(proxy, login=True):
    client = wire.Client(proxy.pcp_port, host=str(proxy.directory), login=False)
    if login:
        client.send(wire.message("M"), wire.message("R", b"me\0token\0"))
        assert wire.kinds(client.until("r")) == "mr"
    return client


def statuses(proxy):
    return [node["status"] for node in proxy.nodes()]


def test_views(proxy, connect, primary, standby):
    client = connect(proxy)
    assert pcp(proxy, "node_count").stdout == "2\n"
    first, second = pcp(proxy, "node_info", "-a").stdout.splitlines()
    assert first.startswith(
        f"127.0.0.1 {primary.port} 2 0.500000 up up primary primary 0 none none"
    )
    assert second.startswith(f"127.0.0.1 {standby.port} 2 0.500000 up up standby standby ")
    assert set(map(int, pcp(proxy, "proc_count").stdout.split())) == set(children(proxy).values())
    assert re.search(rf"Backend PID +: {client.pid}\n", pcp(proxy, "proc_info", "-v").stdout)
    assert f"name : port\nvalue: {proxy.port}\n" in pcp(proxy, "pool_status").stdout
    assert re.search(r"Success Count +: [1-9]", pcp(proxy, "health_check_stats", "-v", 1).stdout)
    assert "ERROR:  there is no node 7" in pcp(proxy, "node_info", "-n", 7).stderr
    assert "no online recovery" in pcp(proxy, "recovery_node", "-n", 1).stderr


def test_links_print_what_the_real_programs_do(proxy, tmp_path):
    for name, *arguments in (
        ["node_count"],
        ["node_info", "-n", 0],
        ["health_check_stats", 0],
        ["proc_count"],
        ["reload_config"],
    ):
        link = tmp_path / f"pcp_{name}"
        link.symlink_to(pgproxyctl())
        for verbose in ([], ["-v"]):
            ours = [link, *address(proxy), *arguments, *verbose]
            # A health check may fall between the two.
            wait_until(
                lambda: run(ours).stdout == pcp(proxy, name, *arguments, *verbose).stdout != "",  # noqa: B023
                f"the same output from {ours}",
                timeout=3,
            )
    for name in ("proc_info", "pool_status"):
        link = tmp_path / f"pcp_{name}"
        link.symlink_to(pgproxyctl())
        ours, theirs = run([link, *address(proxy), "-v"]).stdout, pcp(proxy, name, "-v").stdout
        assert ours.splitlines()[:2] == theirs.splitlines()[:2] != []


def test_node_records_follow_pcp_client_version(make_proxy):
    proxy = make_proxy()
    with raw_client(proxy) as client:
        client.send(wire.message("I", b"1\0"))
        size, record, end = client.until("i", 3)
    assert (size.strings, end.strings) == (["ArraySize", "1"], ["CommandComplete"])
    assert len(record.strings) == 1 + 13
    assert record.strings[6:10] == ["1073741823.500000", "3", "standby", "1"]


def test_detach_attach_reload_and_stop(proxy):
    for flags in ([], ["-g"]):
        assert "Command Successful" in pcp(proxy, "detach_node", *flags, "-n", 1).stdout
        assert statuses(proxy) == ["up", "down"]
        assert "Command Successful" in pcp(proxy, "attach_node", "-n", 1).stdout
        wait_until(lambda: statuses(proxy) == ["up", "up"])
    assert "ERROR" in pcp(proxy, "promote_node", "-n", 1).stderr
    proxy.configure({"pool_size": 7})
    assert "Command Successful" in pcp(proxy, "reload_config").stdout
    assert "name : pool_size\nvalue: 7\n" in pcp(proxy, "pool_status").stdout
    assert "Command Successful" in pcp(proxy, "stop_pgpool", "-m", "fast").stdout
    assert proxy.process.wait(20) == 0
    assert not (proxy.directory / f".s.PGSQL.{proxy.pcp_port}").exists()


def test_a_stop_leaves_its_requester_time_to_say_goodbye(proxy):
    """pcp_stop_pgpool sends X before it prints anything, and dies of SIGPIPE if that fails."""
    with raw_client(proxy) as client:
        asked = time.monotonic()
        client.send(wire.message("T", b"f"))
        assert wire.kinds(client.until_closed()) == "t"
        assert time.monotonic() - asked >= 0.5


def test_graceful_switchover(make_cluster, make_proxy, connect, tmp_path):
    cluster = make_cluster()
    chosen = tmp_path / "chosen"
    proxy = make_proxy(cluster.servers, failover_command=f"echo %d %m >{chosen}")
    assert "Command Successful" in pcp(proxy, "promote_node", "-g", "-s", "-n", 1).stdout
    wait_until(lambda: chosen.exists() and chosen.read_text() == "0 1\n")
    cluster.promote(cluster.standbys[0])
    connect(proxy).query("CREATE TABLE t()")
    assert [node["role"] for node in ask(proxy, "cluster")] == ["standby", "primary"]


def test_passwords(proxy):
    tcp = ["-h", proxy.host]
    assert "With no pcp.conf" in ctl(proxy, *tcp, "node_count").stderr
    proxy.write_file("pcp.conf", f"# comment\nann:{md5('se:cret')}\nempty:\n")
    assert ctl(proxy, "node_count").returncode == 1
    assert ctl(proxy, "-U", "empty", "node_count").returncode == 1

    lines = f"elsewhere:*:ann:wrong\n*:{proxy.pcp_port}:ann:se\\:cret\n*:*:*:se\\:cret\n"
    env = {"PCPPASSFILE": str(proxy.write_file("pass", lines))}
    assert pcp(proxy, "node_count", *tcp, "-U", "ann", env=env).stdout == "2\n"
    assert ctl(proxy, *tcp, "-U", "ann", "node_count", env=env).returncode == 0
    assert "authentication failed" in pcp(proxy, "node_count", "-U", "bob", env=env).stderr

    proxy.write_file("pass", lines, 0o644)
    loose = ctl(proxy, "-U", "ann", "node_count", env=env)
    assert loose.returncode == 1 and "others have access" in loose.stderr
    typed = [pgproxyctl(), *address(proxy), "-U", "ann", "node_count"]
    assert run(typed, input="se:cret\n", start_new_session=True).returncode == 0


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_password_files_as_editors_save_them(proxy, end):
    proxy.write_file("pcp.conf", f"\ufeffann: {md5('a').upper()} {end}{end}\tzoë:{md5('z')}  -")
    saved = proxy.write_file("pass", f"\ufeff*:*:ann:a{end}{end} *:*:zoë:z")
    for user in ("ann", "zoë"):
        assert ctl(proxy, "-U", user, "version", env={"PCPPASSFILE": str(saved)}).returncode == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_without_pcp_conf_other_users_stay_out(proxy):
    proxy.directory.chmod(0o711)
    assert "authentication failed" in pcp(proxy, "node_count", user="nobody", cwd="/").stderr


def test_bad_and_slow_peers_hold_up_nobody(proxy):
    for login, request in (
        (False, wire.message("L")),
        (False, wire.message("R", b"no end")),
        (False, b"R\xff\xff\xff\xff"),
        (True, b"Q\0\0\0\1"),
        (True, b"Q\0\1\0\0"),
        (True, wire.message("?")),
    ):
        with raw_client(proxy, login) as client:
            client.send(request)
            assert client.until_closed()[-1].fields["S"] == "FATAL"
    with raw_client(proxy) as client:
        for kind, body in [("I", b""), ("C", b"-1\0"), ("D", b"9" * 99), ("T", b"x"), ("J", b" ")]:
            client.send(wire.message(kind, body))
            assert client.recv().fields["S"] == "ERROR"
        for body in (b"", b"pause\0\0", b"pause\0t", b"pause\0tnan\0", b"kill\0", b"stop\0n1\0"):
            client.send(wire.message("Q", body))
            assert client.recv().fields["S"] == "ERROR"
    with ExitStack() as stack:
        stack.enter_context(raw_client(proxy)).sock.sendall(wire.message("B") * 1000)  # never reads
        for _ in range(100):
            stack.enter_context(raw_client(proxy, login=False)).sock.sendall(b"R\0")
        assert pcp(proxy, "node_count").stdout == "2\n"


def test_the_admin_process_is_replaced(proxy):
    proxy.allow_deaths = True
    ask(proxy, "pause")
    os.kill(wait_until(lambda: titles(proxy).get("admin")), signal.SIGKILL)
    proxy.wait_for_log("admin .* terminated")
    assert ask(proxy, "resume") == {"result": "resumed"}


def test_a_request_that_overtakes_the_reload_signal_meets_the_new_settings(proxy):
    admin = wait_until(lambda: titles(proxy).get("admin"))
    with raw_client(proxy) as client:
        os.kill(admin, signal.SIGSTOP)
        try:
            client.send(wire.message("I", b"1\0"))
            reload(proxy, pcp_client_version="4.4")
        finally:
            os.kill(admin, signal.SIGCONT)
        assert len(client.until("i", 3)[1].strings) == 1 + 13


def test_only_the_default_port_may_be_taken(make_proxy, connect):
    host = "127.0.98.98"
    with socket.create_server((host, 9898)), socket.create_server((host, 0)) as other:
        proxy = make_proxy(pcp_listen_addresses=host, pcp_port=None)
        proxy.wait_for_log("WARNING:  running with no PCP port")
        assert connect(proxy).value("SELECT 1") == "1"
        named = make_proxy(start=False, pcp_listen_addresses=host, pcp_port=other.getsockname()[1])
        done = run([pgproxyctl().with_name("pgproxy"), "-n", "-f", named.conf_path])
        assert done.returncode == 1 and "Address already in use" in done.stderr
