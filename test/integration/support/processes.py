"""Running the pgproxy program, and looking at its processes through /proc."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from pgproxy_setup import find_pgproxy

from .admin import ask
from .servers import BACKEND_PID, terminate, wait_until

CPUS = len(os.sched_getaffinity(0))


def pgproxy(*arguments, **options):
    command = [find_pgproxy(), *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=30, check=False, **options
    )


def titles(proxy):
    """The pid of each process by its name: "logger", "child 0" and so on."""
    found = {}
    for pid in proxy.pids()[1:]:
        with suppress(OSError):
            title = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[0]
            if title.startswith("pgproxy: "):
                found[title.removeprefix("pgproxy: ")] = pid
    return found


def children(proxy):
    return {name: pid for name, pid in titles(proxy).items() if name.startswith("child")}


def wait_for_replacement(proxy, name, pid):
    wait_until(lambda: titles(proxy).get(name, pid) != pid, f"a new {name}")


def start(proxy, *arguments):
    """Returns once every child is running."""
    before = proxy.log().count("is ready")
    proxy.start(*arguments)
    wait_until(lambda: proxy.log().count("is ready") > before, "pgproxy to be ready")
    return proxy


def established():
    """Each open TCP connection's local port, remote port and inode."""
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        fields = line.split()
        if fields[3] == "01":
            yield int(fields[1][-4:], 16), int(fields[2][-4:], 16), fields[9]


def descriptors(pid):
    """What each of a process's descriptors refers to, by its number."""
    found = {}
    with suppress(OSError):
        for link in list(Path(f"/proc/{pid}/fd").iterdir()):
            with suppress(OSError):
                found[int(link.name)] = str(link.readlink())
    return found


def owners(proxy, clients):
    """The name of the child that holds each client's TCP connection."""
    inodes = {}
    for local, remote, inode in established():
        if local == proxy.port:
            inodes[remote] = f"socket:[{inode}]"
    holders = {
        file: name for name, pid in children(proxy).items() for file in descriptors(pid).values()
    }
    return [holders[inodes[client.sock.getsockname()[1]]] for client in clients]


def client_of_each_child(proxy, connect):
    """One of child 0 and one of child 1."""
    found, spare = {}, []
    while len(found) < 2:
        client = connect()
        if found.setdefault(owners(proxy, [client])[0], client) is not client:
            spare.append(client)
    for client in spare:
        client.close()
    return [found[name] for name in sorted(found)]


def open_anew(proxy, client, primary):
    """Replaces a pool's only connection with one that this client's child opens. Gives its pid."""
    pool = (0, client.params["database"])

    def is_empty():
        pools = ask(proxy, "pools")
        return not any(p["connections"] for p in pools if (p["node_id"], p["database"]) == pool)

    terminate(primary, f"pid = {client.value(BACKEND_PID)}")
    wait_until(is_empty, "the proxy to notice")
    return int(client.value(BACKEND_PID))
