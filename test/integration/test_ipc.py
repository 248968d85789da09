"""Messages between pgproxy's processes reach nobody else, and none is taken for another."""

import os
import re
import signal
from pathlib import Path

from pgproxy_setup import process_stat
from support import wire
from support.admin import ask, wait_for_state
from support.processes import children, descriptors, owners, start, wait_for_replacement
from support.servers import backends, wait_until


def socket_names(proxy):
    """The names of the Unix sockets that its processes hold. An abstract one starts with @."""
    held = {file for pid in proxy.pids() for file in descriptors(pid).values()}
    table = (line.split() for line in Path("/proc/net/unix").read_text().splitlines()[1:])
    return {row[7] for row in table if len(row) > 7 and f"socket:[{row[6]}]" in held}


def test_only_the_listeners_have_names(make_proxy):
    proxy = start(make_proxy(start=False, num_init_children=3))
    ports = (proxy.port, proxy.pcp_port)
    assert socket_names(proxy) == {f"{proxy.directory}/.s.PGSQL.{port}" for port in ports}


def client_of(child, proxy, connect, user):
    """Logs in until this child takes a client. The others stay, so that the next goes elsewhere."""

    def attempt():
        client = connect(proxy, user=user)
        return owners(proxy, [client]) == [child] and client

    return wait_until(attempt, f"a client of {child}")


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: process_stat(pid)[0] == "T")


def sockets_on_the_way(pid):
    """How many descriptors have been sent to a process, and not yet received."""
    infos = (path.read_text() for path in Path(f"/proc/{pid}/fdinfo").iterdir())
    return sum(int(count) for info in infos for count in re.findall(r"scm_fds:\s*(\d+)", info))


def test_handover_that_outlives_its_sender(make_proxy, primary, database, make_role, connect):
    """Child 0 sends Ann's connection and dies. Its successor sends Bob's, in the same slot."""
    settings = {"pool_mode": "transaction", "pool_size": 1, "clients_per_child": 1}
    proxy = start(make_proxy([primary], start=False, **settings))  # no login: Ann gets slot 0
    proxy.allow_deaths = True
    ann, bob = make_role(), make_role()
    holders = [client_of("child 0", proxy, connect, user) for user in (ann, bob)]
    waiters = [client_of("child 1", proxy, connect, user) for user in (ann, bob)]
    for holder, waiter in zip(holders, waiters, strict=True):
        holder.query("BEGIN; SELECT txid_current()")
        waiter.send(wire.query("SELECT session_user"))
        wait_for_state(proxy, waiter, "waiting")

    sender, receiver = (children(proxy)[f"child {n}"] for n in (0, 1))
    freeze(receiver)
    try:
        holders[0].query("COMMIT")
        wait_until(lambda: sockets_on_the_way(receiver) == 1)
        os.kill(sender, signal.SIGKILL)
        wait_for_replacement(proxy, "child 0", sender)
        wait_until(lambda: not any(p["busy"] + p["idle"] for p in ask(proxy, "pools")))
        with wire.Client(proxy.port, database, bob, host=proxy.host, login=False) as another:
            another.send_startup()
            another.send(wire.query("SELECT 1"))
            wait_until(lambda: backends(primary, database, f"usename = '{bob}' AND state = 'idle'"))
            wait_until(lambda: sockets_on_the_way(receiver) == 2)
    finally:
        os.kill(receiver, signal.SIGCONT)
    assert [wire.rows(waiter.until_ready()) for waiter in waiters] == [[(ann,)], [(bob,)]]
