"""Where clients go, and how children come and go."""

import os
import re
import resource
import signal
from collections import Counter
from pathlib import Path

import pytest

from pgproxy_setup import find_pgproxy
from support import wire
from support.processes import (
    CPUS,
    children,
    descriptors,
    owners,
    pgproxy,
    start,
    titles,
    wait_for_replacement,
)
from support.servers import wait_until


@pytest.fixture
def launch(make_proxy):
    return lambda **settings: start(make_proxy(start=False, **settings))


def working_set(proxy):
    return int(
        re.search(r"working set +(\d+)", pgproxy("-f", proxy.conf_path, "--check").stdout)[1]
    )


def test_clients_spread_over_the_working_set(launch, connect):
    proxy = launch(num_init_children=6)
    size = working_set(proxy)
    clients = [connect(proxy) for _ in range(4 * size)]
    counts = Counter(owners(proxy, clients))
    assert set(counts) == {f"child {i}" for i in range(size)}
    assert max(counts.values()) - min(counts.values()) <= 1


def test_clients_per_child_gives_way_when_all_are_full(launch, connect):
    proxy = launch(num_init_children=4, clients_per_child=1)
    clients = [connect(proxy) for _ in range(6)]
    assert len(set(owners(proxy, clients[:4]))) == 4
    assert sorted(Counter(owners(proxy, clients)).values()) == [1, 1, 2, 2]


def test_connections_do_not_wake_the_other_children(launch, connect):
    proxy = launch(num_init_children=min(CPUS, 16) + 8)
    outside = [
        children(proxy)[f"child {i}"] for i in range(working_set(proxy), len(children(proxy)))
    ]
    if not outside:
        pytest.skip("every child is in the working set")

    def switches():
        texts = (Path(f"/proc/{pid}/status").read_text() for pid in outside)
        return sum(int(re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", t)[1]) for t in texts)

    before = switches()
    for _ in range(100):
        connect(proxy).close()
    assert switches() - before < 100 * len(outside) / 4


def test_dynamic_mode_grows_and_shrinks_without_dropping_a_client(launch, connect):
    proxy = launch(
        process_management_mode="dynamic",
        num_init_children=CPUS + 16,
        clients_per_child=1,
        min_spare_children=1,
        max_spare_children=2,
        scale_down_delay="200ms",
    )
    size = working_set(proxy)
    assert size + 1 <= len(children(proxy)) <= size + 2
    clients = [connect(proxy) for _ in range(size + 8)]
    assert len(set(owners(proxy, clients))) == len(clients)
    for client in clients[:-1]:
        client.close()
    wait_until(lambda: len(children(proxy)) == size + 1 + 2)
    assert clients[-1].value("SELECT 1") == "1"


@pytest.mark.parametrize("count", [1, 2])
def test_worn_children_are_replaced(launch, connect, count):
    proxy = launch(num_init_children=count, child_max_connections=3)
    first = children(proxy)["child 0"]
    for _ in range(15):
        with connect(proxy) as client:
            assert client.value("SELECT 1") == "1"
    wait_for_replacement(proxy, "child 0", first)


def test_a_worn_child_keeps_its_clients(launch, connect):
    proxy = launch(child_max_connections=2)
    clients = [connect(proxy) for _ in range(8)]
    assert [client.value("SELECT 1") for client in clients] == ["1"] * 8


@pytest.mark.parametrize("name", ["child 0", "child 1", "monitor", "logger"])
def test_a_killed_process_is_replaced(launch, connect, name):
    proxy = launch()
    proxy.allow_deaths = True
    clients = [connect(proxy) for _ in range(4)]
    others = [c for c, owner in zip(clients, owners(proxy, clients), strict=True) if owner != name]
    pid = titles(proxy)[name]
    os.kill(pid, signal.SIGKILL)
    proxy.wait_for_log(rf"{name} \(pid {pid}\) was terminated by signal 9")
    wait_for_replacement(proxy, name, pid)
    for client in [*others, connect(proxy), connect(proxy)]:
        assert client.value("SELECT 1") == "1"


def test_a_frozen_child_does_not_stop_logins(launch, connect):
    proxy = launch()
    pid = children(proxy)["child 0"]
    os.kill(pid, signal.SIGSTOP)
    try:
        assert owners(proxy, [connect(proxy) for _ in range(4)]) == ["child 1"] * 4
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("limit_known", [True, False])
def test_running_out_of_descriptors(make_proxy, connect, limit_known):
    proxy = make_proxy(
        start=False, num_init_children=1, max_client_conn=500, pool_mode="transaction"
    )
    limit = 64 if limit_known else 1024
    proxy.spawn(["prlimit", f"--nofile={limit}", find_pgproxy(), "-n", "-f", proxy.conf_path])
    proxy.wait_for_log("is ready")
    clients = [connect(proxy)]
    assert clients[0].value("SELECT 1") == "1"
    resource.prlimit(children(proxy)["child 0"], resource.RLIMIT_NOFILE, (64, limit))
    with pytest.raises(wire.ServerError, match="too many clients") as refusal:
        clients.extend(connect(proxy) for _ in range(64))
    assert refusal.value.sqlstate == "53300"
    for _ in range(10):
        with wire.Client(proxy.port, host=proxy.host, login=False) as client:
            client.send(wire.ssl_request())
            assert client.sock.recv(1) == b"N"
            client.send_startup()
            assert client.recv().sqlstate == "53300"
    assert clients[0].value("SELECT 1") == "1"
    for client in clients[1:]:
        client.close()
    descriptors = Path(f"/proc/{children(proxy)['child 0']}/fd")
    wait_until(lambda: len(list(descriptors.iterdir())) < 48)
    assert connect(proxy).value("SELECT 1") == "1"


def test_a_local_server_is_left_half_of_the_cpus(tmp_path):
    def limits(text):
        (tmp_path / "conf").write_text(text)
        report = pgproxy("-f", tmp_path / "conf", "--check").stdout
        return [int(re.search(rf"{name} +(\d+)", report)[1]) for name in ("CPUs", "working set")]

    cpus, remote = limits("backend_hostname0 = 'db.invalid'")
    assert remote == min(cpus, 8)
    assert limits("backend_hostname0 = 'localhost'")[1] == min((cpus + 1) // 2, 8)
    assert limits("backend_hostname0 = 'localhost'\nnum_init_children = 900")[1] == cpus


@pytest.mark.parametrize("enabled", [True, False])
def test_replies_of_one_turn_reach_their_owners_with_io_uring_or_without(launch, connect, enabled):
    proxy = launch(num_init_children=1, enable_io_uring=enabled)
    child = children(proxy)["child 0"]
    clients = [connect(proxy) for _ in range(40)]  # more than one system call takes
    os.kill(child, signal.SIGSTOP)
    try:
        for n, client in enumerate(clients):
            client.send(wire.query(f"SELECT {n}"))
    finally:
        os.kill(child, signal.SIGCONT)
    for n, client in enumerate(clients):
        assert wire.rows(wire.check(client.until_ready())) == [(str(n),)]

    files = descriptors(child).values()
    if enabled and "anon_inode:[io_uring]" not in files:
        proxy.wait_for_log("io_uring cannot be used")
    assert enabled or "anon_inode:[io_uring]" not in files
