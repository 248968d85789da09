"""Real Patroni clusters, each on an etcd of its own, all on loopback."""

import http.client
import json
import os
import signal
import ssl
import sys
from contextlib import ExitStack, closing, suppress

from throwaway.servers import HOST, Daemon, pg_bindir, run, template
from throwaway.workspace import process_stat, release_shared_memory

from . import tls
from .faults import Balancer
from .servers import wait_until

TTL = 10
PATIENCE = 60

# Patroni detaches its server. This parent adopts it, so that a machine is one tree of processes.
# It starts the agent, and again on each SIGUSR1.
MACHINE = """
import ctypes, os, signal, sys
ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
def start(*_):
    pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, setsigdef=[signal.SIGCHLD])
    with open("agent.new", "w") as file:
        file.write(str(pid))
    os.rename("agent.new", "agent.pid")
signal.signal(signal.SIGUSR1, start)
start()
while True:
    signal.pause()
"""


class Etcd(Daemon):
    def __init__(self):
        super().__init__("etcd")
        own, peer = (f"http://{HOST}:{port}" for port in (self.port, self.extra_port()))
        options = {
            "data-dir": self.directory / "etcd",
            "listen-client-urls": own,
            "advertise-client-urls": own,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "heartbeat-interval": 20,
            "election-timeout": 200,
        }
        self.spawn(["etcd", *(f"--{name}={value}" for name, value in options.items())])
        self.wait_until_ready()
        wait_until(self.knows_its_version, "etcd to decide its version")

    def knows_its_version(self):
        """Patroni exits if it asks before that."""
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE)) as connection:
            connection.request("GET", "/version")
            return json.load(connection.getresponse())["etcdcluster"] != "not_decided"


class Member(Daemon):
    """One machine: an agent and its server. port is the server's."""

    def __init__(self, name, etcd, https=False):
        super().__init__(name, unprivileged=True)
        self.data = self.directory / "data"
        self.api_port = self.extra_port()
        self.etcd_link = Balancer([etcd]).__enter__()
        self.https = https
        self.url = f"http{'s' if https else ''}://{HOST}:{self.api_port}"
        self.configure()

    def configure(self, **tags):
        api = dict.fromkeys(("listen", "connect_address"), f"{HOST}:{self.api_port}")
        if self.https:
            files = [*tls.identity("localhost"), tls.authority().cert]
            for setting, path in zip(("certfile", "keyfile", "cafile"), files, strict=True):
                api[setting] = str(self.write_file(setting, path.read_text()))
            api["verify_client"] = "required"
        settings = {
            "scope": "test",
            "name": self.name,
            "tags": tags,
            "restapi": api,
            "etcd3": {"hosts": f"{HOST}:{self.etcd_link.port}", "use_proxies": True},
            "bootstrap": {"dcs": {"ttl": TTL, "loop_wait": 1, "retry_timeout": 4}},
            "watchdog": {"mode": "off"},
            "postgresql": {
                **dict.fromkeys(("listen", "connect_address"), f"{HOST}:{self.port}"),
                "data_dir": str(self.data),
                "bin_dir": str(pg_bindir()),
                "pgpass": str(self.directory / "pgpass"),
                "authentication": {
                    role: {"username": "postgres"} for role in ("superuser", "replication")
                },
                "basebackup": ["no-sync", {"checkpoint": "fast"}],
                "parameters": {
                    "unix_socket_directories": str(self.directory),
                    "fsync": "off",
                    "shared_buffers": "32MB",
                    "dynamic_shared_memory_type": "mmap",
                    "wal_retrieve_retry_interval": "100ms",
                },
            },
        }
        self.write_file("server.conf", "")
        self.conf_path = self.write_file("patroni.yml", json.dumps(settings))

    def start(self):
        self.spawn([sys.executable, "-c", MACHINE, "/usr/bin/patroni", self.conf_path])

    def signal_agent(self, number):
        os.kill(int((self.directory / "agent.pid").read_text()), number)

    def kill_agent(self):
        """Its server goes on running."""
        agent = int((self.directory / "agent.pid").read_text())
        os.kill(agent, signal.SIGKILL)
        wait_until(lambda: not process_stat(agent), "the agent to die")

    def start_agent(self):
        self.send_signal(signal.SIGUSR1)

    def api(self, path, method="GET", body=None):
        """The status and the text, or no status if the agent does not answer."""
        if self.https:
            context = tls.client_context(certificate=tls.identity("client"))
            connection = http.client.HTTPSConnection(HOST, self.api_port, context=context)
        else:
            connection = http.client.HTTPConnection(HOST, self.api_port)
        connection.timeout = 30
        with suppress(OSError, ssl.SSLError, http.client.HTTPException), ExitStack() as stack:
            stack.callback(connection.close)
            connection.request(method, path, body and json.dumps(body))
            response = connection.getresponse()
            return response.status, response.read().decode()
        return None, ""

    def leads(self):
        status, text = self.api("/primary")
        return status == 200 and json.loads(text)["role"] in ("master", "primary")

    def close(self):
        self.kill()
        release_shared_memory(self.data)
        self.etcd_link.__exit__()
        super().close()


class Patroni(ExitStack):
    """members[0] starts as the leader. Their names sort in their order."""

    def __init__(self, size, https=False):
        super().__init__()
        self.members, self._https = [], https
        try:
            self.etcd = self.enter_context(Etcd())
            first = self._new_member()
            run(["cp", "-a", template(), first.data])
            first.start()
            self._wait(first.leads, "a leader")
            self.add(size - 1)
        except BaseException:
            self.close()
            raise

    def _new_member(self):
        member = Member(f"member{len(self.members)}", self.etcd, self._https)
        self.members.append(self.enter_context(member))
        return member

    def _wait(self, condition, what):
        try:
            return wait_until(condition, what, PATIENCE)
        except AssertionError as error:
            logs = "".join(f"\n== {m.name}\n{m.log()[-3000:]}" for m in self.members)
            raise AssertionError(f"{error}{logs}") from None

    def add(self, count=1):
        """Returns the new members, once they stream."""
        added = [self._new_member() for _ in range(count)]
        for member in added:
            member.start()
        for member in added:
            self.wait_until_streaming(member)
        return added

    def wait_until_streaming(self, member):
        query = "SELECT status FROM pg_stat_wal_receiver"
        self._wait(
            lambda: member.api("/replica")[0] == 200 and member.psql(query) == "streaming",
            f"{member.name} to stream",
        )

    def wait_for_leader(self, but):
        """Returns the leader, once that is a member other than this one."""
        others = [member for member in self.members if member is not but]
        return self._wait(lambda: next((m for m in others if m.leads()), None), "a new leader")

    def switch_over(self, old, new):
        """Patroni refuses for as long as the candidate's entry in etcd is out of date."""
        request = {"leader": old.name, "candidate": new.name}
        self._wait(lambda: old.api("/switchover", "POST", request)[0] == 200, "a switchover")

    def pause(self, paused):
        agent = self._wait(lambda: next((m for m in self.members if m.leads()), None), "a leader")
        assert agent.api("/config", "PATCH", {"pause": paused or None})[0] == 200

    def endpoints(self):
        return ",".join(member.url for member in self.members)
