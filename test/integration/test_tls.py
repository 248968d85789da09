"""TLS to clients and to servers."""

import os
import shutil
import signal
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from pgproxy_setup import run
from support import tls, wire
from support.passwords import attempt, guarded_cluster, new_role, reload, start, verifier
from support.processes import (
    children,
    client_of_each_child,
    descriptors,
    open_anew,
    owners,
    pgproxy,
    wait_for_replacement,
)
from support.servers import (
    BACKEND_PID,
    backends,
    fatal_sqlstate,
    sql,
    terminate,
    wait_for_event,
    wait_until,
)

ENCRYPTED = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


@pytest.fixture(scope="module")
def guarded():
    with guarded_cluster(0, ["by_trust", "by_scram", "plain_only"]) as cluster:
        yield cluster


@pytest.fixture
def make_tls_proxy(guarded, make_proxy):
    return lambda **changes: start(make_proxy, [guarded.primary], **tls.proxy_settings() | changes)


def secure(proxy, database="postgres", **options):
    return wire.Client(proxy.port, database, tls=tls.client_context(), **options)


def in_both_children(proxy, stack):
    return client_of_each_child(proxy, lambda: stack.enter_context(secure(proxy)))


def test_channel_binding_and_its_limit_in_a_relay(guarded, make_tls_proxy):
    known, unknown = (new_role(guarded, verifier("pw")) for _ in range(2))
    proxy = make_tls_proxy(passwd={known: "pw"}, **tls.proxy_settings("another"))
    bound = {"sslmode": "verify-full", "sslrootcert": str(tls.authority().cert)}
    assert attempt(proxy, "by_scram", known, "pw", channel_binding="require", **bound) == "ok"
    assert "different certificates" in attempt(proxy, "by_scram", unknown, "pw", **bound)
    assert attempt(proxy, "by_scram", unknown, "pw", channel_binding="disable", **bound) == "ok"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_versions_and_negotiation(make_tls_proxy):
    proxy = make_tls_proxy()
    context = tls.client_context()
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with wire.Client(proxy.port, login=False) as client:
        client.send(wire.gss_request())
        assert client.sock.recv(1) == b"N"
        client.start_tls(context)
        client.login()
        assert (client.sock.version(), client.value("SELECT 1")) == ("TLSv1.2", "1")
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_1
    context.set_ciphers("ALL:@SECLEVEL=0")
    with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
        wire.Client(proxy.port, tls=context)

    with wire.Client(proxy.port, login=False) as client:
        client.send(wire.ssl_request(), wire.startup({"user": "postgres"}))
        assert fatal_sqlstate(client) == "08P01"
    with secure(proxy, login=False) as client:
        client.send(wire.ssl_request())
        assert fatal_sqlstate(client) == "0A000"
    reload(proxy, authentication_timeout="500ms")
    for rest in (b"", b"\x16\x03\x01\x01", b"not TLS at all"):
        with wire.open_socket(proxy.host, proxy.port, timeout=4) as sock:
            sock.sendall(wire.ssl_request())
            assert sock.recv(1) == b"S"
            sock.sendall(rest)
            assert b"FATAL" not in b"".join(iter(lambda s=sock: s.recv(100), b""))


def test_direct_tls_needs_alpn(make_tls_proxy):
    proxy = make_tls_proxy()

    def direct(alpn):
        with wire.Client(proxy.port, login=False) as client:
            client.start_tls(tls.client_context(alpn), direct=True)
            client.login()
            return client.sock.selected_alpn_protocol(), client.value("SELECT 1")

    assert direct("postgresql") == ("postgresql", "1")
    for alpn in (None, "http/1.1"):
        with pytest.raises(OSError):
            direct(alpn)
    proxy.wait_for_log("without the ALPN name")


def test_client_certificates(guarded, make_tls_proxy, tmp_path):
    user = new_role(guarded, None)
    good, revoked = (tls.authority().issue(user) for _ in range(2))
    shutil.copy(tls.authority().cert, tmp_path)
    run(["openssl", "rehash", tmp_path])
    proxy = make_tls_proxy(
        hba="hostssl all all all cert", ssl_crl_file=tls.authority().revoke(revoked[0]),
        ssl_ca_cert=None, ssl_ca_cert_dir=tmp_path,
    )  # fmt: skip

    def showing(cert="none", key="none"):
        options = {"sslmode": "require", "sslcert": str(cert), "sslkey": str(key)}
        return attempt(proxy, "by_trust", user, "", **options)

    assert showing(*good) == "ok"
    assert "requires a valid client certificate" in showing()
    assert "certificate authentication failed" in showing(*tls.identity("someone else"))
    assert showing(*revoked) != "ok"
    assert showing(*tls.Authority("stranger").issue(user)) != "ok"
    proxy.wait_for_log("certificate revoked")
    assert "no pool_hba.conf entry" in attempt(proxy, "by_trust", user, "")


def test_reload_takes_a_new_certificate_and_drops_nobody(make_tls_proxy, tmp_path):
    cert, key = tmp_path / "cert", tmp_path / "key"

    def install(name):
        shutil.copy(tls.identity(name)[0], cert)
        command = ["openssl", "pkey", "-aes256", "-passout", "pass:sesame", "-out", key]
        run([*command, "-in", tls.identity(name)[1]])

    def seen():
        with secure(proxy) as client:
            return client.sock.getpeercert()["subject"][0][0][1]

    install("localhost")
    proxy = make_tls_proxy(
        ssl_cert=cert, ssl_key=key, ssl_passphrase_command="echo sesame", pool_mode="transaction"
    )
    with secure(proxy) as client:
        pid = client.value(BACKEND_PID)
        reload(proxy)
        proxy.write_file("rules.yaml", "rules:\n- {match: {database: other}, pool_size: 1}\n")
        reload(proxy, rules_file="rules.yaml")
        shutil.copy(tls.identity("another")[0], cert)
        proxy.reload()
        proxy.wait_for_log("(?s)ssl_key: .*nothing changed")
        assert seen() == "localhost"
        install("another")
        reload(proxy)
        wait_until(lambda: {seen() for _ in range(4)} == {"another"})
        assert (client.value(BACKEND_PID), client.value(ENCRYPTED)) == (pid, "t")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"ssl_key": None}, "needs ssl_cert and ssl_key"),
        ({"ssl_cert": "missing"}, "No such file"),
        ({"ssl_ca_cert": "pgproxy.conf"}, "does not hold certificates"),
        ({"ssl_ciphers": "nonsense"}, "no usable cipher"),
        ({"ssl_ecdh_curve": "nonsense"}, "no such curve"),
        ({"ssl_dh_params_file": "pgproxy.conf"}, "DH parameters"),
        ({"ssl_passphrase_command": "false"}, "the command failed"),
        ({"ssl_ca_cert": None, "backend_sslmode": "verify-ca"}, "needs backend_sslrootcert"),
    ],
)
def test_bad_settings(guarded, make_proxy, settings, complaint):
    proxy = make_proxy(guarded.servers, start=False, **tls.proxy_settings() | settings)
    done = pgproxy("-f", proxy.conf_path, "--check")
    assert done.returncode == 1
    assert complaint in done.stderr


def test_each_backend_sslmode(guarded, make_tls_proxy):
    user = new_role(guarded, None)
    proxy = make_tls_proxy(num_init_children=1)

    def outcome(database):
        try:
            with wire.Client(proxy.port, database, user) as client:
                return client.value(ENCRYPTED)
        except wire.ServerError as error:
            return error.sqlstate

    # The server takes the first database only with TLS, and the second only without.
    for mode, results in {
        "disable": ["28000", "f"],
        "allow": ["t", "f"],
        "prefer": ["t", "f"],
        "require": ["t", "28000"],
        "verify-ca": ["t", "28000"],
        "verify-full": ["t", "28000"],
    }.items():
        reload(proxy, backend_sslmode=mode)
        assert [outcome("by_trust"), outcome("plain_only")] == results, mode
        monitor = "application_name = 'pgproxy monitor'"
        query = f"SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE {monitor}"
        wanted = {("f" if mode in ("disable", "allow") else "t",)}
        wait_until(lambda q=query, w=wanted: set(sql(guarded.primary, q)) == w, f"monitor, {mode}")


def test_a_server_that_is_not_what_it_should_be(make_cluster, make_proxy):
    server = make_cluster(0).primary
    proxy = make_proxy([server], wait=False, backend_sslmode="require", num_init_children=1)
    assert "does not offer TLS" in attempt(proxy, "postgres", "postgres", "")
    tls.switch(server, True)
    cert, key = tls.authority().issue("elsewhere", "DNS:elsewhere.invalid")
    server.write_file("ssl_cert_file", cert.read_text())
    server.write_file("ssl_key_file", key.read_text())
    server.reload()
    reload(proxy, backend_sslmode="verify-full", backend_sslrootcert=tls.authority().cert)
    wait_until(lambda: "IP address mismatch" in attempt(proxy, "postgres", "postgres", ""))
    reload(proxy, backend_sslmode="verify-ca")
    assert attempt(proxy, "postgres", "postgres", "") == "ok"
    reload(proxy, backend_sslcrl=tls.authority().revoke(cert))
    assert "certificate revoked" in attempt(proxy, "template1", "postgres", "")
    reload(proxy, backend_sslrootcert=tls.Authority("stranger").cert, backend_sslcrl=None)
    assert "verify failed" in attempt(proxy, "template1", "postgres", "")


class Mock:
    """A node that answers the request for TLS as told, and then gives one greeting."""

    host = "localhost"

    def __init__(self, answer, greeting=b""):
        self._answer, self._greeting, self.names, self.packets = answer, greeting, [], []
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.load_cert_chain(*tls.identity("localhost"))
        self._context.sni_callback = lambda sock, name, _: setattr(sock, "sni", name)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                sock = self.listener.accept()[0]
                threading.Thread(target=self._serve, args=(sock,), daemon=True).start()

    def _serve(self, sock):
        with sock, suppress(OSError):
            if sock.recv(8) != wire.ssl_request():
                sock.sendall(b"N")
                return
            sock.sendall(self._answer)
            with self._context.wrap_socket(sock, server_side=True) as inside:
                packet = inside.recv(10000)
                if b"pgproxy monitor" in packet:
                    inside.sendall(wire.message("E", b"SFATAL\0C28000\0Mno\0\0"))
                    return
                self.names.append(getattr(inside, "sni", None))
                self.packets.append(packet)
                if packet[4:8] != wire.i32(wire.CANCEL_CODE):
                    inside.sendall(self._greeting)
                    inside.recv(1)


def test_a_large_record_and_then_silence(make_proxy):
    status = wire.message("S", b"long\0" + b"x" * 20_000 + b"\0")
    key = wire.message("K", wire.i32(7) + b"keys")
    mock = Mock(b"S", wire.message("R", wire.i32(0)) + status + key + wire.message("Z", b"I"))
    with mock.listener:
        proxy = make_proxy([mock], wait=False)
        with wire.Client(proxy.port, replication="1") as client:
            assert len(client.parameters["long"]) == 20_000
            client.cancel()
        assert mock.packets[1] == wire.cancel_request(7, b"keys")
        assert mock.names == ["localhost"] * 2


@pytest.mark.parametrize("answer", [b"", b"S"])
def test_nothing_before_the_handshake_is_believed(make_proxy, answer):
    mock = Mock(answer + wire.message("E", b"SFATAL\0C28000\0Mforged\0\0"))
    with mock.listener:
        proxy = make_proxy([mock], wait=False, query_wait_timeout="500ms")
        assert "bad answer to the request for TLS" in attempt(proxy, "postgres", "postgres", "")
        assert not any(mock.packets)


def test_cancels_over_tls_reach_any_child(guarded, make_tls_proxy):
    proxy = make_tls_proxy(pool_mode="transaction", pool_size=1)
    with ExitStack() as stack:
        for client in in_both_children(proxy, stack) * 2:
            client.send(wire.query("SELECT pg_sleep(30)"))
            wait_for_event(guarded.primary, "postgres", "PgSleep")
            with secure(proxy, login=False) as requester:
                requester.send(wire.cancel_request(client.pid, client.key))
                assert requester.until_closed() == []
            assert wire.sqlstates(client.until_ready()) == ["57014"]
        client.send(wire.query("SELECT pg_sleep(30)"))
        wait_for_event(guarded.primary, "postgres", "PgSleep")
        proxy.stop("fast")
        wait_until(lambda: not backends(guarded.primary, "postgres"), "the cancel", timeout=5)


def open_files(proxy):
    return {(pid, *each) for pid in children(proxy).values() for each in descriptors(pid).items()}


def test_one_connection_serves_all_children_with_one_hop(guarded, make_tls_proxy):
    proxy = make_tls_proxy(
        pool_mode="transaction", pool_size=1, num_init_children=3, clients_per_child=1
    )
    with ExitStack() as stack:
        clients = [stack.enter_context(secure(proxy)) for _ in range(6)]
        clients = list(dict(zip(owners(proxy, clients), clients, strict=True)).values())
        assert len(clients) == 3
        pids, counts = set(), set()
        for client in clients * 8:
            pids.add(client.value(BACKEND_PID))
            counts.add(len(open_files(proxy)))
        assert len(pids) == 1
        assert max(counts) - min(counts) in (2, 3)  # One pair, or none at home; one in passing.
        for client in clients:
            text = "x" * 3_000_000
            assert client.extended(f"SELECT $1::text, ({ENCRYPTED})", text) == [(text, "t")]
        for client in clients:
            backend = client.value(BACKEND_PID)
            old = open_files(proxy)  # A look-up may open a new connection at once.
            terminate(guarded.primary, f"pid = {backend}")
            wait_until(lambda old=old: len(old & open_files(proxy)) < min(counts), "them to close")
            assert {each.value("SELECT 1") for each in clients} == {"1"}


def test_limits_and_fairness(guarded, make_tls_proxy):
    proxy = make_tls_proxy(pool_mode="transaction", pool_size=2)
    over = threading.Event()

    def work(client):
        pids = []
        while not over.is_set():
            pids.append(client.query(f"{BACKEND_PID}, pg_sleep(0.002)")[0][0])
            if len(pids) == 60:
                over.set()
        return pids

    with ExitStack() as stack, ThreadPoolExecutor(8) as threads:
        clients = in_both_children(proxy, stack)
        clients += [stack.enter_context(secure(proxy)) for _ in range(6)]
        results = list(threads.map(work, clients))
    assert len({pid for pids in results for pid in pids}) == 2
    assert min(map(len, results)) >= 20


@pytest.mark.parametrize("keeps", ["nothing", "a write", "a pin"])
def test_what_a_killed_relaying_child_loses(guarded, make_tls_proxy, keeps):
    proxy = make_tls_proxy(pool_mode="transaction", pool_size=1)
    proxy.allow_deaths = True
    statements = {
        "nothing": "SELECT 1",
        "a write": "BEGIN; CREATE TABLE lost ()",
        "a pin": "LISTEN x",
    }
    with ExitStack() as stack:
        first, second = in_both_children(proxy, stack)
        pid = open_anew(proxy, second, guarded.primary)
        first.query("SET work_mem = '7MB'")
        assert first.value(BACKEND_PID) == str(pid)
        first.query(statements[keeps])
        relayer = children(proxy)["child 1"]
        os.kill(relayer, signal.SIGKILL)
        wait_for_replacement(proxy, "child 1", relayer)
        if keeps == "nothing":
            assert first.value("SHOW work_mem") == "7MB"
        else:
            assert fatal_sqlstate(first) == "08006"
    with secure(proxy) as client:
        assert client.value("SELECT to_regclass('lost')") is None


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_statement_that_loses_its_relay_is_cancelled(guarded, make_tls_proxy, ending):
    """A fast stop is a SIGINT for each child, and the one that relays may be the first to exit."""
    proxy = make_tls_proxy(pool_mode="transaction", pool_size=1)
    proxy.allow_deaths = True
    with ExitStack() as stack:
        first, second = in_both_children(proxy, stack)
        pid = open_anew(proxy, second, guarded.primary)
        first.send(wire.query("SELECT pg_sleep(60)"))
        assert wait_for_event(guarded.primary, "postgres", "PgSleep") == pid
        os.kill(children(proxy)["child 1"], ending)
        assert fatal_sqlstate(first) == "08006"
        wait_until(lambda: pid not in backends(guarded.primary, "postgres"), "the cancel")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_end_of_a_relaying_child(guarded, make_tls_proxy, ending):
    proxy = make_tls_proxy(pool_mode="transaction", pool_size=1)
    proxy.allow_deaths = ending == signal.SIGKILL
    with ExitStack() as stack:
        first, second = in_both_children(proxy, stack)
        pid = open_anew(proxy, second, guarded.primary)
        first.query("BEGIN ISOLATION LEVEL SERIALIZABLE")
        assert first.value(BACKEND_PID) == str(pid)
        relayer = children(proxy)["child 1"]
        second.close()
        os.kill(relayer, ending)
        if ending == signal.SIGTERM:
            for _ in range(10):
                assert first.query(f"{BACKEND_PID}, pg_sleep(0.02)")[0][0] == str(pid)
            first.query("COMMIT")
        else:
            assert fatal_sqlstate(first) == "08006"
        wait_for_replacement(proxy, "child 1", relayer)
    with secure(proxy) as client:
        assert client.value(ENCRYPTED) == "t"
