"""Loads that keep a record, and ways to break the network under them."""

import ctypes
import itertools
import os
import select
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

from throwaway.servers import Daemon
from throwaway.workspace import signal_all

from . import wire
from .admin import ask
from .servers import backends, sql, wait_until

CLONE_NEWNET = 0x40000000

QUICK_CHECKS = {
    "health_check_period": "200ms",
    "health_check_retry_delay": "100ms",
    "auto_failback_interval": 0,
}
STANDBY_READS = {"backend_weight0": 0, "statement_level_load_balance": True}
WRITE_PORT = "SELECT inet_server_port(), pg_current_xact_id()"


def wait_for_node(proxy, node, **columns):
    """Waits until a row of SHOW POOL_NODES has these values."""
    wait_until(lambda: columns.items() <= proxy.nodes()[node].items(), f"node {node}: {columns}")


def written_on(client):
    return int(client.query(WRITE_PORT)[0][0])


def wait_for_standby_load(proxy, node=1):
    goal = proxy.select_counts()[node] + 20
    wait_until(lambda: proxy.select_counts()[node] >= goal, f"reads on node {node}")


def expect_failure(client, statement):
    """The statement gets an error with an SQLSTATE, not a bare end of the stream."""
    with pytest.raises(wire.ServerError) as failure:
        client.query(statement)
    assert failure.value.sqlstate[:2] in ("08", "57")


def alarms(proxy):
    """The alarms that stand, each as its name and node."""
    return {(row["alarm"], row["node_id"]) for row in ask(proxy, "alarms")}


def wait_for_alarms(proxy, *expected):
    wait_until(lambda: alarms(proxy) == set(expected), f"the alarms {expected}")


@contextmanager
def frozen(*pids):
    """Suspends these processes for the while. One may be killed meanwhile."""
    signal_all(pids, signal.SIGSTOP)
    try:
        yield
    finally:
        signal_all(pids, signal.SIGCONT)


@contextmanager
def pgbouncer_before(server, password=None, pool_mode="session"):
    """A PgBouncer, which lets the superuser in."""
    with Daemon("pgbouncer", unprivileged=True) as pooler:
        users = pooler.write_file("users", f'"postgres" "{password or ""}"\n')
        settings = f"""
[databases]
* = host={server.host} port={server.port}
[pgbouncer]
listen_addr = {pooler.host}
listen_port = {pooler.port}
unix_socket_dir = {pooler.directory}
auth_type = {"md5" if password else "trust"}
auth_file = {users}
pool_mode = {pool_mode}
"""
        pooler.spawn(["/usr/sbin/pgbouncer", pooler.write_file("pgbouncer.ini", settings)])
        pooler.wait_until_ready()
        yield pooler


class Load:
    """Clients that run autocommit statements on the table "log", and connect again after an error.

    Each write has its own number, and the table has no key, so one that is sent twice shows.
    """

    TABLE = "CREATE TABLE log (n int); CREATE TABLE still AS SELECT 1 AS n"

    def __init__(self, proxy, writers=2, readers=2, database="postgres"):
        self.proxy, self.database = proxy, database
        self.acknowledged = {}  # number: when
        self.reads = 0
        self.write_errors, self.read_errors = [], []
        self._connections_lost = 0
        self._numbers = itertools.count()
        self._stopping = threading.Event()
        jobs = [(self._write, self.write_errors)] * writers
        jobs += [(self._read, self.read_errors)] * readers
        self._threads = [threading.Thread(target=self._run, args=job) for job in jobs]
        self._writers, self._readers = writers, readers

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        try:
            self.wait_for_progress()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _write(self, client):
        number = next(self._numbers)
        client.extended("INSERT INTO log VALUES ($1)", str(number))
        self.acknowledged[number] = time.monotonic()

    def _read(self, client):
        assert client.value("SELECT n FROM still") == "1"
        self.reads += 1

    def _run(self, step, errors):
        while not self._stopping.wait(0.002):
            try:
                with wire.Client(self.proxy.port, self.database) as client:
                    while not self._stopping.wait(0.002):
                        step(client)
            except Exception as error:
                errors.append(error)

    def wait_for_reads(self):
        goal = self.reads + 20 * self._readers
        wait_until(lambda: self.reads >= goal, "reads to flow")

    def wait_for_progress(self):
        goal = len(self.acknowledged) + 20 * self._writers
        wait_until(lambda: len(self.acknowledged) >= goal, "writes to flow")
        self.wait_for_reads()

    def first_write_after(self, moment):
        return min(when for when in list(self.acknowledged.values()) if when > moment)

    def lost_on(self, server):
        """When each acknowledged write that the server lacks was acknowledged."""
        stored = {int(n) for (n,) in sql(server, "SELECT n FROM log")}
        return sorted(when for number, when in self.acknowledged.items() if number not in stored)

    def expect_shutdown(self, primary):
        """Call it just before a shutdown or crash, which ends the sessions one after another.

        A writer that has failed may get a pooled connection whose turn has yet to come, so each
        connection can fail one write. Look-ups leave more connections than there are clients, and
        a pool with fewer may still grow.
        """
        pooled = backends(primary, self.database, "state <> 'idle in transaction'")
        self._connections_lost = max(len(pooled), len(self._threads))

    def check_shutdown_errors(self):
        assert len(self.write_errors) <= self._connections_lost, self.write_errors

    def check_writes(self, server, database="postgres"):
        """No acknowledged write is lost, and none at all is doubled."""
        stored = [int(n) for (n,) in sql(server, "SELECT n FROM log", database)]
        assert len(stored) == len(set(stored))
        assert set(self.acknowledged) <= set(stored)


class Balancer:
    """One loopback port in front of several servers, which it takes in turn.

    While passing is clear, nothing gets through.
    """

    host = "127.0.0.1"

    def __init__(self, servers):
        self._servers = itertools.cycle(servers)
        self._listener = socket.create_server((self.host, 0))
        self.port = self._listener.getsockname()[1]
        self._peers = {}
        self._stopping = False
        self.passing = threading.Event()
        self.passing.set()
        self._thread = threading.Thread(target=self._relay)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping = True
        self._thread.join()
        for sock in [self._listener, *self._peers]:
            sock.close()

    def _relay(self):
        while not self._stopping:
            if not self.passing.wait(0.05):
                continue
            for sock in select.select([self._listener, *self._peers], [], [], 0.05)[0]:
                if sock is self._listener:
                    server = next(self._servers)
                    near = sock.accept()[0]
                    far = socket.create_connection((server.host, server.port))
                    self._peers.update({near: far, far: near})
                elif sock in self._peers:
                    self._pass_on(sock)

    def _pass_on(self, sock):
        with suppress(OSError):
            if data := sock.recv(1 << 16):
                self._peers[sock].sendall(data)
                return
        other = self._peers.pop(sock)
        self._peers.pop(other).close()
        other.close()


@contextmanager
def own_network():
    """Puts this thread, and what it starts, in a new network namespace.

    Yields a context manager inside which every TCP packet is lost. Unix sockets go on working.
    """
    libc = ctypes.CDLL(None, use_errno=True)

    def loopback(state):
        subprocess.run(["ip", "link", "set", "lo", state], check=True)

    @contextmanager
    def dropping():
        loopback("down")
        try:
            yield
        finally:
            loopback("up")

    with ExitStack() as stack:
        home = stack.enter_context(open("/proc/thread-self/ns/net"))
        if libc.unshare(CLONE_NEWNET) != 0:
            pytest.skip(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
        stack.callback(libc.setns, home.fileno(), CLONE_NEWNET)
        loopback("up")
        yield dropping


def give_own_hosts_file(proxy, text):
    """From its next start, the proxy finds names only in the returned file. Rewrite it in place."""
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True, check=False).returncode:
        pytest.skip("cannot make a mount namespace")
    hosts = proxy.write_file("hosts", text)
    switch = proxy.write_file("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
    script = (
        'mount --bind "$1" /etc/hosts; mount --bind "$2" /etc/nsswitch.conf; shift 2; exec "$@"'
    )
    prefix = ["unshare", "--mount", "sh", "-ec", script, "sh", hosts, switch]
    spawn = proxy.spawn
    proxy.spawn = lambda command, env=None: spawn([*prefix, *command], env)
    return hosts
