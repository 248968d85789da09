"""PostgreSQL servers on loopback ports, and what they have in common with any other daemon."""

from __future__ import annotations

import functools
import os
import pwd
import shutil
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from .workspace import (
    TIMEOUT,
    SetupError,
    kill_tree,
    process_stat,
    process_tree,
    release_shared_memory,
    signal_all,
    suspend_tree,
    wait_for,
    workspace,
)

HOST = "127.0.0.1"
SUPERUSER = "postgres"
STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}

Value = str | int | float | bool | Path | None  # None leaves a setting out
Settings = Mapping[str, Value]

SERVER_DEFAULTS: Settings = {
    "listen_addresses": HOST,
    "fsync": False,
    "shared_buffers": "32MB",
    "dynamic_shared_memory_type": "mmap",  # a killed server leaves nothing in /dev/shm
    "wal_keep_size": "512MB",
    "wal_retrieve_retry_interval": "100ms",
    "max_prepared_transactions": 10,
    "log_line_prefix": "%m [%p] %q%u@%d ",
}


def reserve_port() -> socket.socket:
    """Holds a free port until the socket is closed.

    The socket is bound but never listens. The kernel then gives the port to nobody who asks for
    a free one, yet a server that names it (with SO_REUSEADDR) can come and go on it.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((HOST, 0))
    return holder


@functools.cache
def pg_bindir() -> Path:
    directory = os.environ.get("PG_BINDIR")
    if not directory and shutil.which("pg_config"):
        directory = run(["pg_config", "--bindir"])
    if not directory or not Path(directory, "initdb").exists():
        raise SetupError(
            f"no initdb in {directory or 'any known place'}: install PostgreSQL's server, "
            "or set PG_BINDIR to the directory of its programs"
        )
    return Path(directory).absolute()


def server_account() -> dict[str, Any]:
    """The arguments of Popen for a program that refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        raise SetupError('as root, servers need the account "postgres", which is missing') from None
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": [], "cwd": "/"}


def give_to_server(path: Path) -> None:
    if account := server_account():
        os.chown(path, account["user"], account["group"])


def clean_environment() -> dict[str, str]:
    """Ours, less what would point libpq at some other server."""
    return {k: v for k, v in os.environ.items() if not k.startswith("PG") or "PGPROXY" in k}


def run(command: Sequence[str | Path], **options: Any) -> str:
    """Runs a program to its end and returns its output."""
    options.setdefault("env", clean_environment())
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode != 0:
        raise SetupError(f"{Path(command[0]).name} failed: {(done.stderr or done.stdout).strip()}")
    return str(done.stdout).removesuffix("\n")


def render(settings: Settings, quote: Callable[[str], str]) -> str:
    lines = []
    for name, value in settings.items():
        if isinstance(value, bool):
            lines.append(f"{name} = {'on' if value else 'off'}\n")
        elif isinstance(value, int | float):
            lines.append(f"{name} = {value}\n")
        elif value is not None:
            lines.append(f"{name} = '{quote(str(value))}'\n")
    return "".join(lines)


class Daemon:
    """A foreground program that speaks PostgreSQL's protocol, with its port, directory and log."""

    host = HOST

    def __init__(self, name: str, *, unprivileged: bool = False) -> None:
        self.name = name
        self.directory = workspace().directory(name)  # also holds the Unix socket
        self.log_path = self.directory / "log"
        self.process: subprocess.Popen[bytes] | None = None
        self._unprivileged = unprivileged
        self._ports: list[socket.socket] = []
        self.port = self.extra_port()
        if unprivileged:
            give_to_server(self.directory)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def extra_port(self) -> int:
        """A free port that stays reserved until close()."""
        self._ports.append(reserve_port())
        return int(self._ports[-1].getsockname()[1])

    def write_file(self, name: str, text: str, mode: int = 0o600) -> Path:
        """Puts a file that the daemon can read into its directory."""
        path = self.directory / name
        path.write_text(text)
        path.chmod(mode)
        if self._unprivileged:
            give_to_server(path)
        return path

    def spawn(self, command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> None:
        if self.running:
            raise SetupError(f"{self.name} is already running")
        account = server_account() if self._unprivileged else {}
        options: dict[str, Any] = {**account, "cwd": self.directory}
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**clean_environment(), **(env or {})},
                start_new_session=True,
                **options,
            )
        workspace().watch(self.pid)

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def pid(self) -> int:
        if self.process is None:
            raise SetupError(f"{self.name} has not been started")
        return self.process.pid

    def pids(self) -> list[int]:
        """All of its processes, the main one first."""
        return process_tree(self.pid) if self.running else []

    def log(self) -> str:
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def ready(self) -> bool:
        with socket.socket() as probe:
            probe.settimeout(1)
            return probe.connect_ex((self.host, self.port)) == 0

    def wait_until_ready(self) -> None:
        wait_for(lambda: not self.running or self.ready(), f"{self.name} to start")
        if not self.running:
            raise SetupError(f"{self.name} did not start:\n{self.log()[-4000:]}")

    def send_signal(self, number: int) -> None:
        if self.process and self.running:
            self.process.send_signal(number)

    def freeze(self) -> None:
        """Suspends every process: connections stay open and nothing answers."""
        if self.running:
            suspend_tree(self.pid)

    def thaw(self) -> None:
        signal_all(self.pids()[::-1], signal.SIGCONT)

    def stop(self, mode: str = "fast", timeout: float = TIMEOUT) -> int | None:
        """Shuts down in smart, fast or immediate mode, and returns the exit status."""
        if self.running and process_stat(self.pid)[:1] == ["T"]:
            self.thaw()
        self.send_signal(STOP_SIGNALS[mode])
        try:
            return self.process.wait(timeout) if self.process else None
        except subprocess.TimeoutExpired:
            self.kill()
            raise SetupError(f"{self.name} ignored a {mode} stop for {timeout:g} s") from None

    def kill(self) -> None:
        """Ends every process at once, as a crash of the machine would."""
        if self.process and self.running:
            kill_tree(self.pid)
            self.process.wait()

    def close(self) -> None:
        """Kills what still runs, and gives up the directory and the ports."""
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)
        while self._ports:
            self._ports.pop().close()

    def dsn(self, dbname: str = "postgres", user: str = SUPERUSER) -> str:
        dbname, user = (s.replace("\\", "\\\\").replace("'", "\\'") for s in (dbname, user))
        return f"host={self.host} port={self.port} dbname='{dbname}' user='{user}'"

    def psql(self, sql: str, dbname: str = "postgres", user: str = SUPERUSER) -> str:
        """Runs statements one by one; returns their rows, with "|" between columns."""
        command = [str(pg_bindir() / "psql"), "-XAtqw", "-vON_ERROR_STOP=1", self.dsn(dbname, user)]
        return run(command, input=sql, env={**clean_environment(), "PGCONNECT_TIMEOUT": "30"})


def initdb(data: Path) -> None:
    options = ["--no-sync", "--auth=trust", "--encoding=UTF8", "--locale=C", "-U", SUPERUSER]
    run([pg_bindir() / "initdb", *options, "-D", data], **server_account())
    with (data / "postgresql.conf").open("a") as conf:
        conf.write("include '../server.conf'\n")  # outside, so that copies do not inherit it


@functools.cache
def template() -> Path:
    """A data directory to copy, which is several times quicker than initdb."""
    directory = workspace().directory("template")
    give_to_server(directory)
    initdb(directory / "data")
    return directory / "data"


class Server(Daemon):
    """One PostgreSQL server. Its name is also its application_name as a standby."""

    def __init__(self, name: str, settings: Settings | None = None) -> None:
        super().__init__(name, unprivileged=True)
        self.data = self.directory / "data"
        own: Settings = {"port": self.port, "unix_socket_directories": self.directory}
        self.settings: dict[str, Value] = {**SERVER_DEFAULTS, **own, "cluster_name": name}
        self.configure(settings or {})

    def configure(self, changes: Settings) -> None:
        """Rewrites the configuration; reload() or restart() applies it."""
        self.settings.update(changes)
        text = render(self.settings, lambda s: s.replace("\\", "\\\\").replace("'", "''"))
        self.write_file("server.conf", text)

    def copy_from(self, data: Path) -> None:
        """Takes a copy of a data directory that no server is using."""
        run(["cp", "-a", "--reflink=auto", data, self.data])

    def start(self, *, wait: bool = True) -> None:
        self.spawn([pg_bindir() / "postgres", "-D", self.data])
        if wait:
            self.wait_until_ready()

    def ready(self) -> bool:
        with suppress(OSError, IndexError):
            lines = (self.data / "postmaster.pid").read_text().splitlines()
            return lines[0] == str(self.pid) and lines[7].strip() in ("ready", "standby")
        return False

    def reload(self) -> None:
        self.send_signal(signal.SIGHUP)

    def restart(self, mode: str = "fast") -> None:
        self.stop(mode)
        self.start()

    def close(self) -> None:
        self.kill()
        release_shared_memory(self.data)
        super().close()

    def is_standby(self) -> bool:
        return (self.data / "standby.signal").exists()

    def promote(self) -> None:
        self.psql("SELECT pg_promote(wait => false)")
        wait_for(lambda: self.psql("SELECT pg_is_in_recovery()") == "f", f"{self.name}'s promotion")

    def point_at(self, primary: Server) -> None:
        """Makes the next start that of a standby of this primary."""
        self.configure({"primary_conninfo": f"{primary.dsn()} application_name={self.name}"})
        self.write_file("data/standby.signal", "")

    def follow(self, primary: Server) -> None:
        """Streams from another primary. A server whose WAL has diverged needs rebuild()."""
        stays_up = self.running and self.is_standby()
        self.point_at(primary)
        if stays_up:
            self.reload()
        else:
            self.restart()
        self.wait_until_streaming(primary)

    def rebuild(self, primary: Server) -> None:
        """Throws the data away and starts as a new standby of this primary."""
        self.kill()
        release_shared_memory(self.data)
        shutil.rmtree(self.data, ignore_errors=True)
        options = ["--no-sync", "--no-manifest", "--checkpoint=fast", "-d", primary.dsn()]
        run([pg_bindir() / "pg_basebackup", *options, "-D", self.data], **server_account())
        self.follow(primary)

    def wait_until_streaming(self, primary: Server) -> None:
        sql = "SELECT application_name FROM pg_stat_replication WHERE state = 'streaming'"
        wait_for(lambda: self.name in primary.psql(sql).splitlines(), f"{self.name} to stream")

    def catch_up(self, primary: Server) -> None:
        """Waits until all that the primary has committed so far is visible here."""
        # A flushed commit of our own pushes out any asynchronous ones before it.
        position = primary.psql(
            "SET synchronous_commit = local;"
            "SELECT pg_logical_emit_message(true, 'pgproxy_setup', '') \\gset\n"
            "SELECT pg_current_wal_flush_lsn()"
        )
        sql = f"SELECT pg_last_wal_replay_lsn() >= '{position}'"
        wait_for(lambda: self.psql(sql) == "t", f"{self.name} to replay up to {position}")


class Cluster:
    """A running primary and its standbys: servers[0] is "node0" and starts as the primary.

    Clusters are copies of one template and share its system identifier, unless `unique` is set.
    """

    def __init__(
        self, standbys: int = 1, settings: Settings | None = None, *, unique: bool = False
    ) -> None:
        self.settings = dict(settings or {})
        self.servers = [Server(f"node{i}", settings) for i in range(standbys + 1)]
        self.primary = self.servers[0]
        try:
            if unique:
                initdb(self.primary.data)
            else:
                self.primary.copy_from(template())
            for standby in self.standbys:
                standby.copy_from(self.primary.data)
                standby.point_at(self.primary)
            for server in self.servers:
                server.start()
            for standby in self.standbys:
                standby.wait_until_streaming(self.primary)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def standbys(self) -> list[Server]:
        return [server for server in self.servers if server is not self.primary]

    def promote(self, standby: Server) -> None:
        """Makes this the primary. The others are left as they are: see follow() and rebuild()."""
        standby.promote()
        self.primary = standby

    def catch_up(self) -> None:
        for standby in self.standbys:
            if standby.running and standby.is_standby():
                standby.catch_up(self.primary)

    def close(self) -> None:
        for server in self.servers:
            server.close()
