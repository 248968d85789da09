"""Behind real Patroni agents and etcd."""

import json
import re
import signal
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import tls, wire
from support.admin import ask, ctl
from support.faults import (
    QUICK_CHECKS,
    STANDBY_READS,
    Load,
    alarms,
    give_own_hosts_file,
    wait_for_alarms,
    wait_for_standby_load,
    written_on,
)
from support.passwords import reload
from support.patroni import TTL, Patroni
from support.processes import pgproxy
from support.routes import ANY_READ, reaches
from support.servers import sql, wait_until
from support.upgrades import upgrade

pytestmark = pytest.mark.timeout(240)


@pytest.fixture
def make_patroni(_clusters):
    def make(size=2, **options):
        cluster = _clusters.enter_context(Patroni(size, **options))
        sql(cluster.members[0], Load.TABLE)
        return cluster

    return make


@pytest.fixture
def front(make_proxy):
    """front(cluster, nodes=(), **settings): a proxy that uses all of the cluster's members."""

    def make(cluster, nodes=(), **settings):
        settings = {"patroni_endpoints": cluster.endpoints(), **QUICK_CHECKS, **settings}
        proxy = make_proxy(nodes, wait=False, query_wait_timeout=90, **settings)
        proxy.wait_for_log("writes go to node")
        wait_until(lambda: len(nodes_of(proxy)) == len(cluster.members), "every member")
        proxy.wait_for_nodes()
        return proxy

    return make


def nodes_of(proxy):
    """Each node's port by its id."""
    return {row["node_id"]: row["port"] for row in ask(proxy, "cluster")}


def wait_for_writes_on(proxy, member):
    proxy.wait_for_log(rf"writes go to node \d+ \(127.0.0.1:{member.port}\)", 3 * TTL)


def test_the_leaders_agent_is_killed(make_patroni, front, connect):
    cluster = make_patroni()
    old, new = cluster.members
    proxies = front(cluster, cluster.members), front(cluster, pool_mode="transaction")
    with Load(proxies[0]) as load:
        old.kill_agent()
        for proxy in proxies:
            wait_for_alarms(proxy, ("writes_held", None))
        assert cluster.wait_for_leader(but=old) is new
        wait_for_writes_on(proxies[0], new)
        load.wait_for_progress()
    load.check_writes(new)
    assert len(load.write_errors) <= 2
    assert [written_on(connect(proxy)) for proxy in proxies] == [new.port] * 2
    assert sql(old, "SELECT pg_is_in_recovery()") == [("f",)]
    wait_for_alarms(proxies[0], ("rival_primary", 0))
    # Once the tag shows, a list without the old leader has been read.
    new.configure(noloadbalance=True)
    new.signal_agent(signal.SIGHUP)
    (members,) = proxies[1].directory.glob("**/*.members")
    wait_until(lambda: '"noloadbalance": true' in members.read_text(), "a new list", 3 * TTL)
    assert [member["left"] for member in json.loads(members.read_text())["members"]] == [0, 0]
    wait_for_alarms(proxies[1], ("rival_primary", 0))
    old.kill()
    wait_until(lambda: nodes_of(proxies[1]) == {1: new.port}, "the old leader to go", 3 * TTL)


@pytest.mark.slow
def test_the_leaders_machine_is_killed(make_patroni, front):
    cluster = make_patroni()
    old, new = cluster.members
    proxy = front(cluster, pool_mode="transaction", **STANDBY_READS)
    with Load(proxy) as load:
        wait_for_standby_load(proxy)
        load.expect_shutdown(old)
        old.kill()
        killed = time.monotonic()
        cluster.wait_for_leader(but=old)
        wait_for_writes_on(proxy, new)
        load.wait_for_progress()
    # Asynchronous replication may lose the very last commits, whoever routes them.
    assert all(when < killed for when in load.lost_on(new))
    assert len(load.lost_on(new)) <= 10
    load.check_shutdown_errors()


def test_a_switchover(make_patroni, front):
    cluster = make_patroni()
    old, new = cluster.members
    proxy = front(cluster, statement_level_load_balance=True)
    refused = ctl(proxy, "promote_node", 1)
    assert refused.returncode != 0 and "Patroni decides" in refused.stderr
    with Load(proxy) as load:
        load.expect_shutdown(old)
        cluster.switch_over(old, new)
        wait_for_writes_on(proxy, new)
        load.wait_for_progress()
        cluster.wait_until_streaming(old)
        wait_for_standby_load(proxy, 0)
    load.check_writes(new)
    load.check_shutdown_errors()
    assert "two primaries" not in proxy.log()
    assert nodes_of(proxy) == {0: old.port, 1: new.port}


def test_the_leader_is_cut_off_from_etcd(make_patroni, front):
    cluster = make_patroni()
    old, new = cluster.members
    proxy = front(cluster)
    with Load(proxy) as load:
        old.etcd_link.passing.clear()
        cluster.wait_for_leader(but=old)
        wait_for_writes_on(proxy, new)
        load.wait_for_progress()
    load.check_writes(new)


@pytest.mark.slow
def test_members_come_and_go_and_keep_their_ids(make_patroni, front, connect):
    cluster = make_patroni()
    first, second = cluster.members
    proxy = front(cluster, backend_weight2=1000, **STANDBY_READS)
    client = connect(proxy)
    client.query("SET work_mem = '7MB'")
    # An edit that has not been reloaded stays out of force when the nodes change.
    proxy.configure({"backend_weight2": 0})
    second.kill()
    wait_until(lambda: nodes_of(proxy) == {0: first.port}, "the member to go", 3 * TTL)
    (third,) = cluster.add()
    reaches(client, third, ANY_READ)
    assert nodes_of(proxy) == {0: first.port, 2: third.port}
    assert client.value("SHOW work_mem") == "7MB"

    proxy.stop()
    proxy.configure({"patroni_endpoints": second.url})  # the others are known from the file
    proxy.start()
    assert written_on(connect(proxy)) == first.port
    assert nodes_of(proxy) == {0: first.port, 2: third.port}
    second.start()
    wait_until(lambda: nodes_of(proxy) == {0: first.port, 1: second.port, 2: third.port}, None, 60)


def test_noloadbalance(make_patroni, front, connect):
    cluster = make_patroni()
    leader, standby = cluster.members
    proxy = front(cluster, cluster.members, backend_hostname1="localhost", **STANDBY_READS)
    client = connect(proxy)
    reaches(client, standby, ANY_READ)
    standby.configure(noloadbalance=True)
    standby.signal_agent(signal.SIGHUP)
    wait_until(lambda: "noloadbalance" in ask(proxy, "cluster", 1)[0]["note"])
    assert {client.value(ANY_READ) for _ in range(20)} == {str(leader.port)}
    standby.configure()
    standby.signal_agent(signal.SIGHUP)
    reaches(client, standby, ANY_READ)
    assert "alarm" not in proxy.log()


@pytest.mark.slow
def test_agents_may_be_stopped_during_a_pause(make_patroni, front, connect):
    cluster = make_patroni()
    leader, standby = cluster.members
    proxy = front(cluster, failback_command="echo back")
    cluster.pause(True)
    proxy.wait_for_log("Patroni is paused")
    with Load(proxy) as load:
        leader.kill_agent()
        gone = lambda: len(json.loads(standby.api("/cluster")[1])["members"]) == 1  # noqa: E731
        wait_until(gone, "the leader's keys to expire", 3 * TTL)
        ask(proxy, "detach_node", 1)
        ask(proxy, "attach_node", 1)
        proxy.wait_for_log("failback_command for node 1 is not run")
        standby.kill_agent()
        proxy.wait_for_log('no usable answer from the Patroni agent of "member1"')
        load.wait_for_progress()
        for member in cluster.members:
            member.start_agent()
        cluster.pause(False)
        proxy.wait_for_log("Patroni is no longer paused")
        load.wait_for_progress()
    assert load.read_errors + load.write_errors == []
    assert "writes are held" not in proxy.log().partition("writes go to")[2]
    assert "no longer lists" not in proxy.log()
    assert written_on(connect(proxy)) == leader.port


def test_https(make_patroni, front, make_proxy, connect):
    cluster = make_patroni(1, https=True)
    cert, key = tls.identity("client")
    files = {"patroni_cert_file": cert, "patroni_key_file": key}
    stranger = tls.Authority("another authority").cert
    proxy = make_proxy(
        [], wait=False, patroni_endpoints=cluster.endpoints(), patroni_ca_file=stranger, **files
    )
    proxy.wait_for_log("no Patroni agent lists the members.*certificate")
    assert nodes_of(proxy) == {}
    reload(proxy, patroni_ca_file=tls.authority().cert)
    assert written_on(connect(proxy)) == cluster.members[0].port


@contextmanager
def imitation(answers):
    """An HTTP server whose answers, by path, a test can change: each a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answers[self.path]
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


LEADS = (200, {"patroni": {"scope": "test"}})


def one_member(url, server, name="only"):
    entry = {"name": name, "host": server.host, "port": server.port, "api_url": f"{url}/patroni"}
    return {"/cluster": (200, {"members": [entry]}), "/config": (200, {"ttl": 4, "loop_wait": 1})}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((200, b"<html>It works</html>"), "it is not JSON"),
        ((200, {"status": "ok"}), "it is not from Patroni"),
        ((302, b""), "its HTTP status is 302"),
        ((200, b" " * 2_000_000), "larger than 1 MB"),
    ],
    ids=["html", "other-json", "redirect", "huge"],
)
def test_only_an_agents_word_confirms_a_leader(make_proxy, primary, connect, answer, words):
    answers = {"/primary": LEADS}
    with imitation(answers) as url:
        answers.update(one_member(url, primary))
        proxy = make_proxy([], wait=False, patroni_endpoints=url)
        client = connect(proxy)
        answers["/primary"] = answers["/cluster"] = answer
        proxy.wait_for_log(f"no usable answer from the Patroni agent.*{words}")
        wait_for_alarms(proxy, ("writes_held", None))
        client.send(wire.query("SELECT pg_current_xact_id()"))
        assert alarms(proxy) and not client.readable()
        answers["/primary"] = LEADS
        wire.check(client.until_ready())


def test_a_failed_look_up_of_an_agent_holds_no_writes(make_proxy, primary, connect):
    class Counting(dict):
        asked = 0

        def __getitem__(self, path):
            self.asked += path == "/primary"
            return super().__getitem__(path)

    answers = Counting({"/primary": LEADS})
    with imitation(answers) as url:
        url = url.replace("127.0.0.1", "agent")
        answers.update({**one_member(url, primary), "/config": (200, {})})
        proxy = make_proxy([], start=False, patroni_endpoints=url)
        hosts = give_own_hosts_file(proxy, "127.0.0.1 agent\n")
        proxy.start()
        proxy.wait_for_log("writes go to node 0")
        hosts.write_text("")
        proxy.wait_for_log("no Patroni agent lists the members")
        goal = answers.asked + 12  # longer than an agent's word holds
        wait_until(lambda: answers.asked >= goal, "the agent to be asked")
        assert written_on(connect(proxy)) == primary.port
        assert "writes are held" not in proxy.log().partition("writes go to")[2]


def test_a_leader_at_another_address_is_matched_by_name(make_proxy, primary, connect):
    answers = {"/primary": LEADS}
    with imitation(answers) as url:
        answers.update(one_member(url, primary, "pg-0"))
        proxy = make_proxy(wait=False, backend_hostname0=primary.directory, patroni_endpoints=url)
        proxy.wait_for_log('leader "pg-0" .* is none of the configured nodes')
        reload(proxy, backend_application_name0="pg-0")
        assert connect(proxy).value("SELECT pg_current_xact_id()")
        answers["/primary"] = (503, LEADS[1])
        wait_for_alarms(proxy, ("writes_held", None))
        reload(proxy, patroni_endpoints=None)
        assert connect(proxy).value("SELECT pg_current_xact_id()")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("failover_command = 'true'", "failover_command cannot be set with patroni_endpoints"),
        ("backend_flag1 = 'ALWAYS_PRIMARY'", "node 1 cannot be ALWAYS_PRIMARY"),
        ("backend_weight5 = 'much'", "invalid value for backend_weight5"),
        ("patroni_endpoints = 'a, ftp://b'", "address 2 .* neither HTTP nor HTTPS"),
        ("patroni_endpoints = 'http://me:secret@a'", "it has a login"),
        ("patroni_endpoints = 'a:port'", "address 1 of patroni_endpoints is not valid"),
        ("patroni_ca_file = 'p.conf'", "holds no certificate"),
        ("patroni_endpoints = 'http://a'\npatroni_ca_file = 'p.conf'", "needs an https address"),
        ("patroni_key_file = 'missing'", "must be set together"),
    ],
)
def test_bad_settings(tmp_path, text, words):
    (tmp_path / "p.conf").write_text(f"patroni_endpoints = 'localhost'\n{text}\n")
    done = pgproxy("-f", tmp_path / "p.conf", "--check")
    assert done.returncode != 0 and re.search(words, done.stderr), done.stderr
    assert "secret" not in done.stderr


@pytest.mark.slow
def test_members_carry_over_an_upgrade(make_patroni, front, connect, tmp_path):
    cluster = make_patroni()
    proxy = front(cluster)
    client, nodes = connect(proxy), nodes_of(proxy)
    upgrade(proxy, work_dir=tmp_path)
    assert nodes_of(proxy) == nodes
    assert written_on(client) == cluster.members[0].port
    assert sql(cluster.members[0], f"SELECT FROM pg_stat_activity WHERE pid = {client.pid}")
