"""Configuration files, --check and reload."""

import os
import re
import resource
from pathlib import Path

import pytest

from support.processes import children, pgproxy, start
from support.servers import wait_until

ROOT = Path(__file__).parents[2]
DEBIAN = Path("/etc/pgpool2/pgpool.conf")


@pytest.fixture
def check(tmp_path):
    def run(text, *arguments, encoding="utf-8", **options):
        (tmp_path / "p.conf").write_text(text, encoding=encoding)
        return pgproxy("-f", tmp_path / "p.conf", "--check", *arguments, **options)

    return run


def test_reference_page_is_current():
    assert pgproxy("--describe-settings").stdout == (ROOT / "doc/settings.md").read_text()


def test_sample_shows_the_defaults(check):
    text = (ROOT / "sample-conf/pgproxy.conf").read_text()
    plain = check(text, "-d")
    assert (plain.returncode, plain.stderr) == (0, "")
    assert check(re.sub(r"(?m)^#(?=[a-z])", "", text), "-d").stdout == plain.stdout
    with_rules = check(f"{text}rules_file = '{ROOT}/sample-conf/rules.yaml'")
    assert re.search(r"rules +3", with_rules.stdout)


@pytest.mark.parametrize("uncomment", [False, True])
def test_debian_pgpool_conf(check, uncomment):
    try:
        text = DEBIAN.read_text()
    except OSError:
        pytest.skip("Debian's pgpool.conf is not readable")
    if uncomment:
        text = re.sub(r"(?m)^#(?=\w+ *=)", "", text)
    done = check(text + "\nbackend_hostname0 = 'db'\n")
    assert done.returncode == 0, done.stderr
    assert "hostname0 has no effect" in done.stderr


def test_all_problems_at_once(check):
    done = check("backend_hostname0 = db\npool_sise = 3\nport = x\nuse_watchdog = on\n")
    assert done.returncode == 1
    assert re.findall(r"ERROR: .*p\.conf:(\d):", done.stderr) == ["2", "3", "4"]


def test_files_that_cannot_be_read(check, tmp_path):
    assert "save it as UTF-8" in check("port = 1", encoding="utf-16").stderr
    assert check("backend_hostname0 = db\n".ljust((4 << 20) - 1024, "#")).returncode == 0
    assert "larger than 4 MB" in check("#" * (4 << 20)).stderr
    assert "not a regular file" in pgproxy("-f", tmp_path, "--check").stderr
    assert "No such file" in pgproxy("-f", tmp_path / "absent").stderr


def test_what_an_editor_adds_to_the_key_is_pointed_out(check, tmp_path):
    key, node = tmp_path / "key", "backend_hostname0 = db"
    key.write_text("key\n")
    check(node)
    pgproxy("-f", tmp_path / "p.conf", "-k", key, "--set-password", "ann", input="secret")
    assert "part of it" not in check(node, "-k", key).stderr
    for text in ("key\r\n", "key \n", "\ufeffkey\n"):
        key.write_text(text)
        assert "key:1: the key starts or ends with" in check(node, "-k", key).stderr


def test_client_limit_follows_the_raised_descriptor_limit(check):
    done = check(
        "backend_hostname0 = db\nnum_init_children = 3",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 264)),
    )
    assert re.search(r"descriptors per process +264\n", done.stdout)
    assert re.search(r"max_client_conn +300\n", done.stdout)


def test_bad_reload_changes_nothing(make_proxy, connect):
    proxy = start(make_proxy(start=False, log_line_prefix="old "))
    client = connect(proxy)
    proxy.reload({"log_line_prefix": "new ", "pool_size": "many"})
    proxy.wait_for_log("old LOG:  the configuration was not reloaded")
    assert pgproxy("-f", proxy.conf_path, "reload").returncode == 1
    proxy.configure({"pool_size": 5, "num_init_children": 5})
    assert pgproxy("-f", proxy.conf_path, "reload").returncode == 0
    proxy.wait_for_log("new LOG:  configuration reloaded")
    assert "num_init_children cannot change without a restart, so it stays '2'" in proxy.log()
    assert client.value("SELECT 1") == "1"


def test_a_reload_can_return_to_the_systems_keepalives(make_proxy, connect):
    def seconds_to_first_probe():
        client = connect(proxy)
        ends = f":{proxy.port:04X} \\w+:{client.sock.getsockname()[1]:04X}"
        timer = wait_until(
            lambda: re.search(rf"{ends} 01 \S+ 02:(\w+)", Path("/proc/net/tcp").read_text())
        )
        return int(timer[1], 16) / os.sysconf("SC_CLK_TCK")

    system = int(Path("/proc/sys/net/ipv4/tcp_keepalive_time").read_text())
    proxy = make_proxy(tcp_keepalives_idle=30000)
    assert seconds_to_first_probe() == pytest.approx(30000, abs=30)
    proxy.reload({"tcp_keepalives_idle": 0})
    proxy.wait_for_log("configuration reloaded")
    assert seconds_to_first_probe() == pytest.approx(system, abs=30)


def test_children_take_up_a_reload(make_proxy, connect):
    proxy = start(make_proxy(start=False, num_init_children=1))
    connect(proxy).close()
    before = children(proxy)
    proxy.reload({"child_life_time": "10ms"})
    wait_until(lambda: children(proxy) not in (before, {}))
