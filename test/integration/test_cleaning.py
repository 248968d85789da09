"""pgproxy's files may be in a directory, such as /tmp, that is cleaned while it runs."""

import fcntl
import os
import pwd
import shutil
import signal
import socket
import stat
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from pgproxy_setup import find_pgproxy, process_stat
from support.admin import pgproxyctl, run
from support.processes import children, descriptors, pgproxy, start, titles
from support.servers import sql, unique_name, wait_until

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
DAYS = 24 * 3600


class Site:
    """A proxy with all of its files in "top/run", where "top" stands for /tmp."""

    def __init__(self, make_proxy, **settings):
        self.proxy = make_proxy(start=False, **settings)
        self.top = self.proxy.directory / "top"
        self.run = self.top / "run"
        self.run.mkdir(parents=True)
        self.top.chmod(0o1777)
        self.run.chmod(0o751)
        self.pid_file = self.run / "pgproxy.pid"
        self.socket = self.run / f".s.PGSQL.{self.proxy.port}"
        self.pcp_socket = self.run / f".s.PGSQL.{self.proxy.pcp_port}"
        places = ("unix_socket_directories", "pcp_socket_dir", "work_dir")
        self.proxy.configure({"pid_file_name": self.pid_file, **dict.fromkeys(places, self.run)})
        start(self.proxy)

    @contextmanager
    def unwatched(self):
        """Inside, nothing is put back, so that the test can be the first to take a name."""
        pids = [self.proxy.pid, titles(self.proxy)["monitor"]]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        try:
            wait_until(lambda: all(process_stat(pid)[0] == "T" for pid in pids))
            yield
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGCONT)

    def clean(self, what="files"):
        with self.unwatched():
            if what == "directory":
                shutil.rmtree(self.run)
            else:
                for path in self.run.iterdir():
                    path.unlink()

    def ledgers(self):
        return list(self.run.glob("pgproxy-*.ledger"))

    def command(self, *words):
        return pgproxy("-f", self.proxy.conf_path, *words)

    def wait_for_sockets(self, times=1):
        wait_until(lambda: self.proxy.log().count("has been made again") == 2 * times, "sockets")


@pytest.fixture
def make_site(make_proxy):
    return lambda **settings: Site(make_proxy, **settings)


@pytest.fixture
def prepare(primary, connect):
    """prepare(proxy): leaves a prepared transaction, so that there is a ledger to keep."""
    gids = []

    def run_one(proxy):
        gids.append(unique_name("gid"))
        connect(proxy).query(f"BEGIN; SELECT txid_current(); PREPARE TRANSACTION '{gids[-1]}'")
        return gids[-1].encode()

    yield run_one
    for gid in gids:
        sql(primary, f"ROLLBACK PREPARED '{gid}'")


def give_away(path):
    nobody = pwd.getpwnam("nobody")
    os.chown(path, nobody.pw_uid, nobody.pw_gid, follow_symlinks=False)


@pytest.mark.parametrize("what", ["files", "directory"])
def test_reload_and_stop_work_at_once(make_site, what):
    site = make_site()
    site.clean(what)
    assert site.command("reload").returncode == 0
    site.proxy.wait_for_log("configuration reloaded")
    assert int(site.pid_file.read_text()) == site.proxy.pid
    assert stat.S_IMODE(site.run.stat().st_mode) == 0o751
    assert "already running" in site.command().stderr
    site.clean(what)
    assert site.command("stop").returncode == 0
    assert site.proxy.process.wait(20) == 0
    assert not site.pid_file.exists()
    assert not site.socket.exists()


@pytest.mark.parametrize("what", ["files", "directory"])
def test_the_status_file_is_written_again(make_site, what):
    site = make_site()
    control = [pgproxyctl(), "-h", site.run, "-p", site.proxy.pcp_port, "-w"]
    assert run([*control, "detach_node", 1]).returncode == 0
    (status,) = site.run.glob("pgproxy-*.status")
    site.clean(what)
    wait_until(status.exists, "the status file")
    assert "node detached" in status.read_text()
    os.utime(status, (time.time() - 9 * DAYS,) * 2)
    wait_until(lambda: status.stat().st_mtime > time.time() - DAYS, "a fresh time")


def test_stop_waits_through_a_cleaning(make_site, connect):
    site = make_site()
    client = connect(site.proxy)
    client.query("BEGIN")
    with subprocess.Popen([find_pgproxy(), "-f", site.proxy.conf_path, "stop"]) as stop:
        site.proxy.wait_for_log("smart stop")
        site.clean()
        site.wait_for_sockets()
        with pytest.raises(subprocess.TimeoutExpired):
            stop.wait(0.2)
        client.query("COMMIT")
        assert stop.wait(20) == 0


def accepted(site):
    """Each connection to the Unix socket, as its child's name and its inode."""
    table = (line.split() for line in Path("/proc/net/unix").read_text().splitlines()[1:])
    connected = (row for row in table if row[5] == "03" and row[7:] == [str(site.socket)])
    inodes = {f"socket:[{row[6]}]" for row in connected}
    return {
        (child, inode)
        for child, pid in children(site.proxy).items()
        for inode in inodes.intersection(descriptors(pid).values())
    }


@pytest.mark.parametrize("what", ["files", "directory"])
def test_every_process_listens_on_the_new_sockets(make_site, connect, what):
    site = make_site(num_init_children=3, clients_per_child=1, unix_socket_permissions="0770")
    site.proxy.allow_deaths = True
    before = connect(site.proxy, host=str(site.run))
    for times in (1, 2):
        site.clean(what)
        site.wait_for_sockets(times)
    assert before.value("SELECT 1") == "1"
    assert stat.S_IMODE(site.socket.stat().st_mode) == 0o770
    ctl = [pgproxyctl(), "-h", site.run, "-p", site.proxy.pcp_port, "-w"]
    assert run([*ctl, "node_count"]).returncode == 0

    def each_child_serves():
        earlier = accepted(site)
        for _ in range(6):
            assert connect(site.proxy, host=str(site.run)).value("SELECT 1") == "1"
        return len({child for child, _ in accepted(site) - earlier}) == 3

    wait_until(each_child_serves)
    old = children(site.proxy)["child 1"]
    os.kill(old, signal.SIGKILL)
    wait_until(lambda: children(site.proxy).get("child 1", old) != old)
    wait_until(each_child_serves)


@pytest.mark.parametrize("what", ["files", "directory"])
def test_ledger_is_written_again(make_site, prepare, what):
    site = make_site(state_checkpoint_period=0, max_state_file_space=0)
    gid = prepare(site.proxy)
    wait_until(site.ledgers)
    site.clean(what)
    wait_until(lambda: any(gid in path.read_bytes() for path in site.ledgers()), "the ledger")
    site.clean(what)
    site.proxy.stop()
    assert [gid in path.read_bytes() for path in site.ledgers()] == [True]


def test_old_files_are_kept_fresh(make_site, prepare):
    site = make_site(state_checkpoint_period=0, max_state_file_space=0)
    prepare(site.proxy)
    paths = [site.pid_file, site.socket, site.pcp_socket, *wait_until(site.ledgers)]
    now = time.time()
    for path in paths:
        os.utime(path, (now - 9 * DAYS, now - 9 * DAYS))
    wait_until(lambda: all(min(p.stat().st_mtime, p.stat().st_atime) > now - DAYS for p in paths))


def test_log_goes_on_in_a_new_file(make_proxy, tmp_path):
    logs = tmp_path / "logs"
    proxy = make_proxy(logging_collector=True, log_directory=logs)
    wait_until(lambda: any("is ready" in path.read_text() for path in logs.iterdir()))
    shutil.rmtree(logs)

    def logged():
        proxy.reload()
        return any("reloaded" in path.read_text() for path in logs.glob("*"))

    wait_until(logged)


@as_root
@pytest.mark.parametrize("kind", ["directory", "link"])
def test_strangers_directory_is_not_used(make_site, prepare, kind):
    site = make_site(max_state_file_space=0)
    elsewhere = site.top / "elsewhere"
    elsewhere.mkdir()
    with site.unwatched():
        shutil.rmtree(site.run)
        if kind == "link":
            site.run.symlink_to(elsewhere)
        else:
            site.run.mkdir()
        give_away(site.run)
    gid = prepare(site.proxy)
    for complaint in ("cannot be written again", "could not listen", "could not write the state"):
        site.proxy.wait_for_log(f"{complaint}.*Operation not permitted")
    assert list(site.run.iterdir()) == []
    (site.run.unlink if kind == "link" else site.run.rmdir)()
    site.wait_for_sockets()
    wait_until(lambda: any(gid in path.read_bytes() for path in site.ledgers()), "the ledger")
    assert site.command("reload").returncode == 0


@as_root
def test_strangers_files_are_not_written_to(make_site, prepare):
    site = make_site(max_state_file_space=0)
    gid = prepare(site.proxy)
    (ledger,) = wait_until(site.ledgers)
    target = site.top / "target"
    target.write_text("theirs")
    give_away(target)
    with site.unwatched():
        for path in (site.pid_file, ledger):
            path.unlink()
        site.pid_file.symlink_to(target)
        ledger.hardlink_to(target)
    wait_until(lambda: gid in ledger.read_bytes(), "the ledger")
    assert site.command("reload").returncode == 0
    assert (site.pid_file.lstat().st_uid, ledger.stat().st_uid) == (0, 0)
    assert target.read_text() == "theirs"


def test_files_that_another_program_uses_are_left_alone(make_site):
    """It could be a second pgproxy, or a PostgreSQL server."""
    site = make_site()
    with site.unwatched():
        site.pid_file.unlink()
        site.socket.unlink()
        theirs = site.pid_file.open("w")
        fcntl.lockf(theirs, fcntl.LOCK_EX)
        listener = socket.create_server(str(site.socket), family=socket.AF_UNIX)
    with theirs, listener:
        inodes = [path.stat().st_ino for path in (site.pid_file, site.socket)]
        site.proxy.wait_for_log("cannot be written again")
        site.proxy.wait_for_log("Address already in use")
        assert site.proxy.stop() == 0
        assert [path.stat().st_ino for path in (site.pid_file, site.socket)] == inodes
