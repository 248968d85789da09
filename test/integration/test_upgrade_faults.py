"""Upgrades under load, with many clients, and with either generation killed at each step."""

import os
import re
import resource
import signal
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median

import pytest

from pgproxy_setup import process_stat
from support import servers, tls, wire
from support.admin import ask
from support.servers import sql, wait_until
from support.upgrades import (
    begin_upgrade,
    children_of,
    descriptors,
    install,
    process_titles,
    serving_pid,
    start_through_link,
    upgrade,
    wait_for_roles,
    workers_of,
)
from throwaway.workspace import signal_all

sys.path.append(str(Path(__file__).parents[1] / "soak"))
from clients import POOL_SIZE, RULES, SCHEMA, SETTINGS, Load

pytestmark = pytest.mark.slow
ONE_GENERATION = ["admin", "child 0", "child 1", "logger", "monitor", "supervisor", "supervisor"]


class Census(threading.Thread):
    """The most connections that a server has had from the user "sharing"."""

    def __init__(self, server):
        super().__init__(daemon=True)
        self.server, self.most, self.stopping = server, 0, threading.Event()

    def run(self):
        with servers.observer(self.server) as client:
            while not self.stopping.wait(0.005):
                count = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'sharing'"
                self.most = max(self.most, int(client.value(count)))


def at_rest(cluster, proxy):
    """Each process's descriptors, with no client and no pooled connection."""
    users = "SELECT FROM pg_stat_activity WHERE usename IN ('sharing', 'keeping')"

    def has_no_connection():
        ask(proxy, "reconnect")  # each time, since a look-up can open one after its client has left
        backends_left = any(sql(server, users) for server in cluster.servers)
        return not backends_left and ask(proxy, "summary")["server_connections"] == 0

    wait_until(has_no_connection)
    wait_until(lambda: process_titles(proxy) == ONE_GENERATION, "the old processes to exit")
    sessions = f"SELECT FROM pg_stat_activity WHERE application_name = '{servers.MONITOR}'"
    readings = []
    for _ in range(11):  # the median of several, as the monitor opens files now and then
        first = len(os.listdir(f"/proc/{proxy.pid}/fd"))
        readings.append({"first": first, **descriptors(serving_pid(proxy))})
        # It has a further session on a node for a second after a child has cancelled work there.
        readings[-1]["monitor"] -= sum(len(sql(server, sessions)) for server in cluster.servers)
        time.sleep(0.05)
    return {name: median(reading[name] for reading in readings) for name in readings[0]}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("server_tls", [False, True])
def test_twenty_upgrades_under_load(make_cluster, make_proxy, server_tls):
    cluster = make_cluster()
    users = "CREATE USER sharing; CREATE USER keeping"
    sql(cluster.primary, f"{users}; {SCHEMA}; GRANT ALL ON owners, words TO PUBLIC")
    servers.catch_up(cluster)
    for server in cluster.servers if server_tls else []:
        tls.switch(server, True)
    settings = {**SETTINGS, **tls.proxy_settings(), "change_feed": server_tls}
    settings["backend_sslmode"] = "require" if server_tls else "disable"
    proxy = make_proxy(cluster.servers, start=False, **settings)
    proxy.configure({"rules_file": proxy.write_file("rules.yaml", RULES)})
    start_through_link(proxy)
    upgrade(proxy)
    proxy.configure({"change_feed": False})
    upgrade(proxy)
    before = at_rest(cluster, proxy)
    proxy.configure({"change_feed": server_tls})

    load, census = Load(proxy.port, seed=1), Census(cluster.primary)
    census.start()
    for user in ("sharing", "keeping"):
        for context in (None, tls.client_context()):
            for stay in (4, 50, float("inf")):
                load.add(user, pause=0.02, stay=stay, tls=context)
    load.add("sharing", pause=0.05, stay=10, width=16)
    try:
        for n in range(20):
            goal = load.counts().total() + 300
            wait_until(lambda goal=goal: load.counts().total() > goal or load.failures, timeout=60)
            upgrade(proxy, num_init_children=3 - n % 2, change_feed=server_tls and n < 19)
    finally:
        load.stop()
        census.stopping.set()
    assert not load.failures, load.failures[0]
    print(f"{load.counts().total()} checked acts; at most {census.most} pooled connections")
    assert census.most <= POOL_SIZE
    after = at_rest(cluster, proxy)
    assert after == before or at_rest(cluster, proxy) == before, after  # one more may have come
    assert not re.findall(".*(?:stays with|ERROR).*", proxy.log())


class Upgrade:
    """Brings an upgrade to one step and holds it there, by suspending whoever would go on."""

    STEPS = (
        "checking the new program",
        "stopping the admin process",
        "stopping the monitor",
        "starting the new processes",
        "closing the old children to new clients",
        "passing the listeners",
        "moving clients",
        "waiting for the last clients",
    )

    def __init__(self, proxy):
        self.proxy, self.old, self.held = proxy, serving_pid(proxy), set()
        # After an earlier upgrade, the admin process is the last to start.
        wait_until(lambda: "admin" in workers_of(self.old), "the admin process")
        self.workers, self.log_start = workers_of(self.old), len(proxy.log())

    def hold(self, *pids):
        signal_all(pids, signal.SIGSTOP)
        wait_until(lambda: all(process_stat(pid)[0] == "T" for pid in pids))
        self.held.update(pids)

    def release(self, *pids):
        signal_all(pids, signal.SIGCONT)
        self.held.difference_update(pids)

    def reach(self, step):
        wait_until(lambda: f"the upgrade is {step}" in self.proxy.log()[self.log_start :], step)

    def steps(self):
        """Yields each step while it lasts."""
        checking, admin, monitor, starting, closing, passing, moving, waiting = self.STEPS
        install(self.proxy, 'kill -STOP $$; exec "$PGPROXY" "$@"')
        self.command = begin_upgrade(self.proxy)
        launcher = wait_until(lambda: children_of(self.old).get("launcher"))
        (self.new,) = wait_until(lambda: children_of(launcher)).values()
        wait_until(lambda: process_stat(self.new)[0] == "T")
        self.held.add(self.new)
        yield checking
        self.hold(self.workers["admin"])
        self.release(self.new)
        yield admin
        self.hold(self.workers["monitor"])
        self.release(self.workers["admin"])
        yield monitor
        self.hold(self.new)
        self.release(self.workers["monitor"])
        yield starting
        self.hold(self.workers["child 1"])
        self.release(self.new)
        yield closing
        self.hold(self.new)
        self.release(self.workers["child 1"])
        yield passing
        children = [pid for name, pid in workers_of(self.new).items() if name.startswith("child")]
        self.hold(*children)
        self.release(self.new)
        yield moving
        self.release(*children)
        yield waiting

    def go_to(self, wanted):
        for step in self.steps():
            self.reach(step)
            if step == wanted:
                return

    def kill(self, supervisor, whole):
        everyone = [supervisor, *workers_of(supervisor).values()]
        signal_all(everyone if whole else [supervisor], signal.SIGKILL)
        # A child that ran before its supervisor had died could still take clients.
        wait_until(lambda: not title_is_own(supervisor), "the supervisor to die")
        self.release(*self.held)
        wait_until(lambda: not any(title_is_own(pid) for pid in everyone), "the generation to end")


def title_is_own(pid):
    """Whether it still runs, other than as a relay."""
    with suppress(OSError):
        return process_stat(pid) and "relay" not in Path(f"/proc/{pid}/cmdline").read_text()
    return False


def survives(client):
    try:
        return client.query("SELECT current_setting('work_mem'), txid_current() > 0") == [
            ("77MB", "t")
        ]
    except (ConnectionError, wire.ServerError, OSError):
        return False


@pytest.mark.parametrize("whole", [False, True], ids=["supervisor", "all"])
@pytest.mark.parametrize("victim", ["old", "new"])
@pytest.mark.parametrize("step", Upgrade.STEPS)
def test_a_kill_affects_only_that_generations_clients(make_proxy, connect, step, victim, whole):
    settings = {"pool_mode": "transaction", "log_min_messages": "debug", **tls.proxy_settings()}
    proxy = start_through_link(make_proxy(start=False, **settings))
    proxy.allow_deaths = True
    upgrade(proxy)  # so that the old supervisor is not the process that the fixture waits for
    idle, pinned, busy = (connect(proxy) for _ in range(3))
    secure = connect(proxy, tls=tls.client_context())
    clients = {"idle": idle, "pinned": pinned, "secure": secure, "busy": busy}
    for client in clients.values():
        client.query("SET work_mem = '77MB'")
    pinned.query("CREATE TEMP TABLE mine ()")
    busy.query("BEGIN; SELECT txid_current()")

    attempt = Upgrade(proxy)
    attempt.go_to(step)
    has_moved = step == Upgrade.STEPS[-1]
    if has_moved:
        wait_until(lambda: len(ask(proxy, "clients")) == 3, "all but one to move")
    knocking = connect(proxy, login=False)  # nobody has accepted it, or one that may die has
    attempt.kill(getattr(attempt, victim), whole)
    newcomer = connect(proxy)
    assert newcomer.value("SELECT txid_current() > 0") == "t"
    if step in Upgrade.STEPS[4:7]:
        knocking.login()

    if victim == "new":
        expected = {"busy"} if has_moved else set(clients)
    else:
        expected = {"idle", "pinned", *([] if whole else ["secure"])} if has_moved else set()
    on_their_way = clients.keys() - {"busy"} if step in Upgrade.STEPS[5:7] else set()
    survivors = {name for name, client in clients.items() if survives(client)}
    assert expected <= survivors <= expected | on_their_way
    survivor = attempt.old if victim == "new" else attempt.new
    wait_until(lambda: serving_pid(proxy) == survivor, "the survivor to have the pid file")
    output = attempt.command.communicate()[0]
    assert attempt.command.returncode == (0 if has_moved else 1), output
    assert victim == "old" or has_moved or "terminated by signal 9" in output

    for client in clients.values():
        client.drop()
    install(proxy)
    wait_for_roles(proxy, without="draining")
    upgrade(proxy)
    assert newcomer.value("SELECT 1") == "1"
    wait_until(lambda: process_titles(proxy) == ONE_GENERATION, "one generation to be left")


def test_a_command_that_the_new_monitor_began_is_not_run_again(make_proxy, connect, tmp_path):
    ran = tmp_path / "ran"
    commands = {f"{kind}_command": f"echo {kind} >>{ran}" for kind in ("failover", "failback")}
    proxy = start_through_link(make_proxy(start=False, log_min_messages="debug", **commands))
    proxy.allow_deaths = True
    connect(proxy).query("BEGIN; SELECT txid_current()")
    attempt = Upgrade(proxy)
    attempt.go_to(Upgrade.STEPS[-1])
    ask(proxy, "detach_node", 1)
    wait_until(ran.exists)
    attempt.kill(attempt.new, whole=True)
    attempt.command.communicate()
    assert proxy.nodes()[1]["status"] == "down"
    ask(proxy, "attach_node", 1)
    wait_until(lambda: "failback" in ran.read_text())
    assert ran.read_text().split() == ["failover", "failback"]


@pytest.mark.timeout(600)
def test_ten_thousand_idle_clients(make_proxy):
    count = 10_000
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < count + 1000:
        pytest.skip("the hard limit on descriptors is too low")
    settings = {"pool_mode": "transaction", "max_client_conn": count + 10}
    proxy = start_through_link(make_proxy(start=False, clients_per_child=count, **settings))
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        clients = [
            stack.enter_context(wire.Client(proxy.port, application_name=f"c{n % 100}"))
            for n in range(count)
        ]
        name = "SELECT current_setting('application_name')"
        waits, n, began, old = [], 0, time.monotonic(), serving_pid(proxy)
        with begin_upgrade(proxy) as command:
            while command.poll() is None or workers_of(old):
                n = (n + 3571) % count
                asked = time.monotonic()
                assert clients[n].value(name) == f"c{n % 100}"
                waits.append(time.monotonic() - asked)
            assert command.returncode == 0, command.stdout.read()
        wait_for_roles(proxy, without="draining")
        took = time.monotonic() - began
        print(f"moved in {took:.2f} s; of {len(waits)} queries the slowest took {max(waits):.3f} s")
        assert max(waits) < 1
        assert {row["client_pid"] for row in ask(proxy, "clients")} == {c.pid for c in clients}
        assert all(client.value(name) == f"c{n % 100}" for n, client in enumerate(clients))
