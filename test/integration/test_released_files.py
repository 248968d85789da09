"""What a released pgproxy has stored opens whole in this one. Each release is built from git."""

import subprocess
from pathlib import Path

import pytest

from support import passwords
from support.admin import ask
from support.processes import pgproxy
from support.servers import observer, sql, wait_until

ROOT = Path(__file__).parents[2]
RELEASES = {"0.1.0": "94037ff"}

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(params=RELEASES)
def released(request):
    """The release's daemon."""
    tree = ROOT / "build" / f"released-{request.param}"
    if not (tree / "pgproxy").exists():
        command = ["git", "-C", ROOT, "archive", RELEASES[request.param]]
        archive = subprocess.run(command, capture_output=True, check=False)
        if archive.returncode != 0:
            pytest.skip("this copy of the source lacks the release's commit")
        tree.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tree, check=True)
        build = "autoreconf -i && ./configure CFLAGS=-O0 && make -s -j2 pgproxy"
        subprocess.run(["sh", "-c", build], cwd=tree, check=True)
    return tree / "pgproxy"


def ledger(proxy):
    with observer(proxy) as client:
        return client.records("SHOW POOL_PREPARED_XACTS")


def test_status_ledger_and_passwords(
    released, make_cluster, make_proxy, connect, monkeypatch, tmp_path
):
    cluster = make_cluster(2)
    sql(cluster.primary, "CREATE ROLE ann LOGIN; CREATE TABLE t (i int)")
    proxy = make_proxy(cluster.servers, start=False, enable_pool_hba=True)
    proxy.write_file(
        "pool_hba.conf", "host all ann all scram-sha-256\nhost all postgres all trust\n"
    )
    key = ["-k", tmp_path / "key"]
    with monkeypatch.context() as patch:
        patch.setenv("PGPROXY_BIN", str(released))
        stored = pgproxy("-f", proxy.conf_path, *key, "--set-password", "ann", input="sésame\n")
        assert stored.returncode == 0, stored.stderr
        proxy.start(*key)
    proxy.wait_for_nodes()
    proxy.wait_for_log(r"pgproxy 0\.1\.0 is ready")
    client = connect(proxy, "postgres", application_name="manager")
    for gid in ("first", "zwëite"):
        client.query("BEGIN; INSERT INTO t VALUES (1)")
        client.query(f"PREPARE TRANSACTION '{gid}'")
    client.close()
    ask(proxy, "detach_node", "2")
    before = ledger(proxy)
    assert [row["application"] for row in before] == ["manager"] * 2
    proxy.stop()

    proxy.start(*key)
    wait_until(lambda: [n["status"] == "down" for n in proxy.nodes()] == [False, False, True])
    lasting = [name for name in before[0] if not name.startswith(("age", "stor"))]
    for old, new in zip(before, ledger(proxy), strict=True):
        assert [new[name] for name in lasting] == [old[name] for name in lasting]
    assert passwords.attempt(proxy, "postgres", "ann", "sésame") == "ok"
    assert passwords.DENIED in passwords.attempt(proxy, "postgres", "ann", "other")
    assert not list(proxy.directory.glob("*damaged*"))
