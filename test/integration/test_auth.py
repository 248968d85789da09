"""Nobody gets a connection without proving what the server would have asked for."""

import getpass
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import tls, wire
from support.passwords import (
    DENIED,
    LOOK_UP,
    PASSWORD,
    SAMPLES,
    SERVER_METHODS,
    attempt,
    client_of,
    libpq,
    look_up_cluster,
    md5_digest,
    new_role,
    refusal,
    reload,
    set_role,
    start,
    verifier,
)
from support.processes import children, pgproxy
from support.servers import (
    BACKEND_PID,
    backends,
    catch_up,
    fatal_sqlstate,
    run_tool,
    sql,
    terminate,
    wait_until,
)

AES_SECRET = "AESc6l7kf+GIqkgqMNiHP6HaA=="  # Pgpool-II's, for that password and the key "key"
UNUSABLE = "and the proxy has only"

# The user who comes by each method of pool_hba.conf. None is for no such file.
USERS = {method: f"via_{method}" for method in ("trust", "password", "md5", "cert", None)}
USERS |= {"scram-sha-256": "via_scram", "peer": getpass.getuser()}
if USERS["peer"] == "postgres":  # The servers trust that one.
    del USERS["peer"]


@pytest.fixture(scope="module")
def guarded():
    with look_up_cluster(1, USERS.values()) as cluster:
        yield cluster


def expected(client, known, server, right):
    """The table of doc/security.md. known is what the proxy has: None, plain, md5 or scram."""
    asks = server in ("password", "md5", "scram")
    passive = client in ("trust", "cert", "peer") or (client is None and known is None)
    if passive and not asks:
        return "ok"
    if not right or (client, known) == ("scram-sha-256", "md5"):
        return DENIED
    if known is None:
        too_weak = {"md5": ["password"], "scram-sha-256": ["password", "md5"]}.get(client, [])
        return "ok" if asks and server not in too_weak else DENIED
    usable = not asks or client == "password" or known in ("plain", server)
    return "ok" if usable else UNUSABLE


@pytest.mark.parametrize("hashed", ["scram", "md5"])
@pytest.mark.parametrize("secret", ["none", "plain", "text", "aes", "md5", "scram", "query"])
def test_every_pairing(guarded, make_proxy, secret, hashed):
    passwd = {}
    for user in USERS.values():
        forms = {"plain": PASSWORD, "text": f"TEXT{PASSWORD}", "aes": AES_SECRET}
        forms |= {"md5": md5_digest(PASSWORD, user), "scram": verifier(PASSWORD)}
        set_role(guarded, user, forms[hashed])
        passwd |= {user: forms[secret]} if secret in forms else {}
    kinds = {"peer": "local all {} ", "cert": "hostssl all {} all "}
    hba = [kinds.get(m, "host all {} all ").format(user) + m for m, user in USERS.items() if m]
    cert, key = tls.identity("pgproxy")
    settings = {"backend_sslcert": cert, "backend_sslkey": key, "pool_mode": "transaction"}
    settings |= tls.proxy_settings() | (LOOK_UP if secret == "query" else {})
    proxy = start(make_proxy, [guarded.primary], passwd, "\n".join(hba), **settings)
    known = {"none": None, "text": "plain", "aes": "plain", "query": hashed}.get(secret, secret)
    # A server uses md5 only for a role whose password is stored that way.
    databases = [name for name in SERVER_METHODS if (name == "by_md5") == (hashed == "md5")]
    cert, key = tls.identity(USERS["cert"])
    ways = {"peer": {"host": str(proxy.directory)}}
    ways["cert"] = {"sslmode": "require", "sslcert": str(cert), "sslkey": str(key)}

    wrong = []
    for client in sorted(USERS, key=lambda method: method is None):
        if client is None:
            reload(proxy, enable_pool_hba=False)
        for database in databases:
            for password in (PASSWORD, "wrong"):  # The second finds the pool warm.
                wanted = expected(client, known, database[3:], password == PASSWORD)
                found = attempt(proxy, database, USERS[client], password, **ways.get(client, {}))
                if found != wanted and (wanted == "ok" or wanted not in found):
                    wrong.append(f"{client} {database} {password}: {found!r}, not {wanted!r}")
    assert not wrong, "\n".join(wrong)


def test_the_first_five_minutes(guarded, make_proxy):
    user = new_role(guarded, verifier(PASSWORD))
    proxy = make_proxy(guarded.servers, wait=False, sr_check_user=None, health_check_user=None)
    for _ in range(4):
        assert attempt(proxy, "postgres", user, PASSWORD, sslmode="prefer") == "ok"
    assert DENIED in attempt(proxy, "postgres", user, "wrong")
    with client_of(proxy, user, database="postgres") as client:
        assert client.value("SELECT pg_is_in_recovery()") == "f"
    proxy.wait_for_log("Set auth_user")
    assert proxy.log().count("no pooling or balancing") == 1
    wait_until(lambda: not backends(guarded.primary, "postgres", f"usename = '{user}'"))


@pytest.mark.parametrize("source", ["verifier", "query", "clear text"])
def test_a_proof_opens_every_node_again_and_again(guarded, make_proxy, source):
    stored = verifier(PASSWORD)
    user = new_role(guarded, stored)
    settings = {"query": LOOK_UP, "clear text": {"allow_clear_text_frontend_auth": True}}
    passwd = {user: stored} if source == "verifier" else {}
    proxy = start(
        make_proxy, guarded.servers, passwd, pool_mode="transaction", backend_weight0=0,
        **settings.get(source, {}),
    )  # fmt: skip
    with client_of(proxy, user) as client:
        for _ in range(2):
            wait_until(
                lambda: client.value("SELECT inet_server_port()") != str(guarded.primary.port)
            )
            assert client.value("SELECT txid_current() > 0") == "t"
            for server in guarded.servers:
                terminate(server, f"usename = '{user}'")
        assert refusal(proxy, user, "wrong") == "28P01"


def test_a_plain_password_outlives_a_new_salt_and_needs_saslprep(guarded, make_proxy):
    password = "I\u00adX \u2168"
    user = new_role(guarded, password)
    proxy = start(make_proxy, [guarded.primary], {user: password}, pool_mode="transaction")
    with libpq(proxy, "by_scram", user, "IX IX") as connection:
        before = connection.execute(BACKEND_PID).fetchone()[0]
        set_role(guarded, user, verifier("IX IX", 5000))
        terminate(guarded.primary, f"pid = {before}")
        assert connection.execute(BACKEND_PID).fetchone()[0] != before


def test_a_guest_gets_no_standby_that_wants_a_password(make_cluster, make_proxy):
    cluster = make_cluster()
    standby = cluster.standbys[0]
    user = new_role(cluster, verifier(PASSWORD))
    standby.write_file("data/pg_hba.conf", f"host all {user} all md5\nhost all all all trust\n")
    standby.reload()
    wait_until(lambda: DENIED in attempt(standby, "postgres", user, "wrong"))
    hba = f"local all {user} trust\nhost all {user} all md5"
    proxy = start(
        make_proxy, cluster.servers, {user: PASSWORD}, hba, pool_mode="transaction",
        num_init_children=1, backend_weight0=0,
    )  # fmt: skip
    where = "SELECT inet_server_port()"
    guest = wire.Client(proxy.port, "postgres", user, host=proxy.directory)
    with guest, libpq(proxy, "postgres", user, PASSWORD) as proven:
        for _ in range(20):
            proven.execute(where)
            assert guest.value(where) == str(cluster.primary.port)
    with libpq(proxy, "postgres", user, PASSWORD) as proven:
        wait_until(lambda: proven.execute(where).fetchone()[0] == standby.port)
    assert DENIED in attempt(proxy, "postgres", user, "wrong", host=str(proxy.directory))


@pytest.mark.parametrize("source", ["file", "query"])
def test_an_unknown_user_looks_like_a_wrong_password(guarded, make_proxy, source):
    user = new_role(guarded, verifier(PASSWORD, 4096))
    settings = LOOK_UP if source == "query" else {"passwd": {user: PASSWORD}}
    proxy = start(make_proxy, [guarded.primary], hba="host all all all scram-sha-256", **settings)

    def story(name, database):
        with client_of(proxy, name, "wrong", database, login=False) as client:
            client.send_startup()
            offer, challenge, error = client.read_greeting()
        shape = re.sub(rb"[rs]=[^,]*", lambda m: b"x" * len(m[0]), challenge.body)
        return (offer, shape, error.body.replace(name.encode(), b"")), challenge.body.split(b",")[1]

    for database in ("by_scram", "by_trust"):
        assert story(user, database)[0] == story("nobody", database)[0]
        assert len({story("nobody", database)[1] for _ in range(4)}) == 1


def test_the_look_up_is_the_proxy_s_own(guarded, make_proxy):
    user = new_role(guarded, verifier(PASSWORD))
    admin = new_role(guarded, verifier(PASSWORD), "SUPERUSER")
    proxy = start(make_proxy, [guarded.primary], **LOOK_UP)
    with client_of(proxy, user, database="postgres", search_path="evil") as client:
        assert client.value("SELECT session_user") == user
        assert client.error(f"SELECT pgproxy.secret_of('{user}')") == "42501"
    assert refusal(proxy, admin) == "28P01"
    assert refusal(proxy, f"x') UNION SELECT '{PASSWORD}' --") == "28P01"
    assert refusal(proxy, "nobody", LOOK_UP["auth_password"]) == "28P01"


def test_a_failing_look_up_lets_nobody_in_and_says_why(guarded, make_proxy):
    user = new_role(guarded, verifier(PASSWORD))
    proxy = start(make_proxy, [guarded.primary])
    stored = sql(
        guarded.primary, "SELECT rolpassword FROM pg_authid WHERE rolname = 'pgproxy_auth'"
    )
    reload(proxy, auth_user="pgproxy_auth", auth_password=stored[0][0])
    assert "only a SCRAM verifier" in attempt(proxy, "by_trust", user, PASSWORD)
    reload(proxy, auth_query="SELECT missing($1::text)", **LOOK_UP)
    assert "could not look up" in attempt(proxy, "by_trust", user, PASSWORD)
    proxy.wait_for_log(r"function missing\(text\) does not exist")


@pytest.mark.parametrize("stored", [True, False])
def test_replication_with_a_password_over_tls(guarded, make_proxy, stored):
    user = new_role(guarded, verifier(PASSWORD), "REPLICATION")
    passwd = {user: PASSWORD} if stored else {}
    hba = "hostssl replication all all scram-sha-256"
    proxy = start(make_proxy, guarded.servers, passwd, hba, **tls.proxy_settings())
    dsn = f"{proxy.dsn(user=user)} replication=1 sslmode=require channel_binding=require"
    for password, output in ((PASSWORD, "|1|"), ("wrong", DENIED)):
        env = {"PGPASSWORD": password}
        done = run_tool("psql", "-XAtc", "IDENTIFY_SYSTEM", dsn, env=env, check=False)
        assert output in done.stdout + done.stderr


def test_logical_replication_cannot_pass_for_physical(guarded, make_proxy):
    user = new_role(guarded, None, "REPLICATION")
    proxy = start(make_proxy, [guarded.primary], hba="host replication all all trust")
    words = ["user", user, "database", "by_trust", "replication", "database", "replication", "on"]
    packet = wire.packet(wire.i32(wire.V3_0) + b"".join(map(wire.cstr, [*words, ""])))
    with wire.Client(guarded.primary.port, login=False, tls=tls.client_context()) as direct:
        direct.send(packet)
        direct.read_greeting()
        assert direct.value("SELECT current_database()") == "by_trust"
    with wire.Client(proxy.port, login=False) as client:
        client.send(packet)
        assert wire.sqlstates([client.recv()]) == ["28000"]


def test_a_terminated_session_is_told_so(guarded, make_proxy):
    user = new_role(guarded, verifier(PASSWORD))
    proxy = start(make_proxy, [guarded.primary], {user: PASSWORD})
    with client_of(proxy, user) as client:
        sql(guarded.primary, f"SELECT pg_terminate_backend({client.pid})")
        assert fatal_sqlstate(client) == "57P01"


def test_rules_refuse_and_a_bad_reload_changes_nothing(guarded, make_proxy):
    user = new_role(guarded, None)
    hba = f"host by_md5 all all reject\nhost by_trust,by_md5 {user} localhost trust\n"
    hba += "local all all peer"
    proxy = start(make_proxy, [guarded.primary], hba=hba)
    proxy.write_file("pool_hba.conf", "host all all all trust\nhost all all all ldap\n")
    proxy.reload()
    proxy.wait_for_log(r"(?s)pool_hba.conf:2: the method.*nothing changed")
    assert attempt(proxy, "by_trust", user, "") == "ok"
    assert "pool_hba.conf rejects" in attempt(proxy, "by_md5", user, "")
    assert "no pool_hba.conf entry" in attempt(proxy, "by_scram", user, "")
    assert "Peer authentication" in attempt(proxy, "by_trust", user, "", host=str(proxy.directory))


def test_a_login_that_overtakes_the_reload_signal_meets_the_new_rules(guarded, make_proxy, connect):
    user = new_role(guarded, None)
    proxy = start(make_proxy, [guarded.primary], hba="host all all all trust", num_init_children=1)
    child = children(proxy)["child 0"]
    os.kill(child, signal.SIGSTOP)
    try:
        client = connect(proxy, "by_trust", user, login=False)
        client.send_startup()
        proxy.write_file("pool_hba.conf", "host all all all reject\n")
        reload(proxy)
    finally:
        os.kill(child, signal.SIGCONT)
    assert wire.sqlstates([client.recv()]) == ["28000"]


# Runs in a network namespace of its own, where 192.0.2.1 is an address of the loopback device.
FROM_AFAR = """
import subprocess, sys
from pgproxy_setup import Proxy
from support.passwords import attempt
subprocess.run("ip link set lo up; ip address add 192.0.2.1/32 dev lo", shell=True, check=True)
settings = {"backend_hostname0": sys.argv[1], "backend_port0": sys.argv[2]}
with Proxy([], {**settings, "listen_addresses": "127.0.0.1,192.0.2.1"}) as proxy:
    proxy.write_file("pool_passwd", sys.argv[3] + ":secret")
    proxy.start()
    for clear_text in (False, True):
        proxy.stop()
        proxy.configure({"allow_clear_text_frontend_auth": clear_text})
        proxy.start()
        for host, user in [("127.0.0.1", "postgres"), ("192.0.2.1", "postgres"),
                           ("192.0.2.1", "nobody"), ("192.0.2.1", sys.argv[3])]:
            print(attempt(proxy, "postgres", user, "secret", host=host).split("FATAL:  ")[-1][:30])
"""


def test_from_beyond_loopback_a_trusting_server_is_not_enough(guarded):
    if subprocess.run(["unshare", "-n", "true"], check=False).returncode:
        pytest.skip("no right to make a network namespace")
    node = [guarded.primary.directory, str(guarded.primary.port), new_role(guarded, None)]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = ["unshare", "-n", sys.executable, "-Bc", FROM_AFAR, *node]
    output = subprocess.check_output(command, env=env, text=True, timeout=60)
    assert output.splitlines() == ["ok", DENIED, DENIED, "ok"] * 2


@pytest.mark.parametrize("stored", [True, False])
def test_before_login_a_client_gets_little(guarded, make_proxy, stored):
    user = new_role(guarded, verifier(PASSWORD))
    passwd = {user: PASSWORD} if stored else {}
    proxy = start(make_proxy, [guarded.primary], passwd, authentication_timeout="2s")
    initial = wire.cstr("SCRAM-SHA-256")
    for answer in (
        wire.query("SELECT 1"),
        b"p" + wire.i32(1 << 30),
        wire.password(b""),
        wire.password(initial + wire.i32(-1) + b"n,,"),
        wire.password(initial + wire.i32(3) + b"n,,"),
        wire.password(wire.cstr("PLAIN") + wire.i32(0)),
        b"",
    ):
        with wire.Client(proxy.port, "by_scram", user, login=False) as client:
            client.send_startup()
            assert client.recv().body.startswith(wire.i32(10))
            client.send(answer)
            assert fatal_sqlstate(client) == "08P01", answer
    with wire.Client(proxy.port, "by_scram", user, login=False) as client:
        client.send_startup()
        client.recv()
        assert proxy.stop("fast") == 0


def test_set_password_and_secrets_stay_secret(guarded, make_proxy):
    password = r"hunter2 \:# "
    user, watcher = (new_role(guarded, verifier(password)) for _ in range(2))
    catch_up(guarded)
    proxy = make_proxy(
        guarded.servers, start=False, sr_check_user=watcher, health_check_user=watcher,
        log_min_messages="debug", log_client_messages=True, auth_password="hunter2",
    )  # fmt: skip
    key = proxy.write_file("key", "key\n")
    for name, form, given in (
        (user, "md5", "old"),
        (watcher, "aes", password),
        (user, "text", password),
    ):
        arguments = ["-f", proxy.conf_path, "-k", key, "--form", form, "--set-password", name]
        assert pgproxy(*arguments, input=f"{given}\n").returncode == 0
    assert pgproxy("-f", proxy.conf_path, "--set-password", user, input="").returncode == 1
    file = proxy.directory / "pool_passwd"
    assert re.fullmatch(f"{user}:TEXT.*\n{watcher}:AES.*\n", file.read_text())
    assert file.stat().st_mode & 0o777 == 0o600

    proxy.start("-k", key)
    proxy.wait_for_nodes()  # The monitor has found its password in the file.
    assert refusal(proxy, user, "hunter2?") == "28P01"
    with client_of(proxy, user, password) as client:
        shown = client.query("SHOW POOL_STATUS")
    assert "auth_password" in str(shown)
    assert "hunter2" not in str(shown) + proxy.log()
    for line in Path(f"/proc/{proxy.pid}/maps").read_text().splitlines():
        assert " rw-s " not in line or "/dev/zero" in line, "shared memory has no name to open"
    file.chmod(0o644)
    assert "holds secrets" in pgproxy("-f", proxy.conf_path, "-k", key, "--check").stderr


def test_the_sample_rules_load(make_proxy, guarded):
    proxy = make_proxy(guarded.servers, start=False, enable_pool_hba=True)
    done = pgproxy("-f", proxy.conf_path, "-a", SAMPLES / "pool_hba.conf", "--check")
    assert (done.returncode, done.stderr) == (0, "")
