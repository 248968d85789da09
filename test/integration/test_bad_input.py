"""Bad input ends one connection, with an error, and delays nobody."""

import random
import socket
from contextlib import suppress

import pytest

from support import wire
from support.servers import SMALL_QUARANTINE, fatal_sqlstate, wait_for_event
from support.wire import cstr, i16, i32, message, packet

MB = 1 << 20
VERSION = i32(wire.V3_0)

BAD_STARTUPS = {
    "length below the header": (i32(3), "08P01"),
    "no version": (i32(4), "08P01"),
    "negative length": (i32(-1) + VERSION, "08P01"),
    "oversized": (i32(10 * MB) + VERSION, "08P01"),
    "a web request": (b"GET / HTTP/1.1\r\n\r\n", "08P01"),
    "no terminator": (packet(VERSION + b"user\0postgres\0"), "08P01"),
    "name with no value": (packet(VERSION + b"user\0postgres\0database\0"), "08P01"),
    "no user": (wire.startup({"database": "postgres"}), "28000"),
    "empty user": (wire.startup({"user": ""}), "28000"),
    "version 4": (wire.startup({"user": "postgres"}, 4 << 16), "0A000"),
}

BAD_FRAMES = {
    "unknown type": message("?"),
    "type zero": message(b"\0"),
    "password after login": wire.password(b"x\0"),
    "length below the header": b"Q" + i32(3),
    "negative length": b"Q" + i32(-5),
    "oversized query": b"Q" + i32(0x7FFFFFFF),
    "oversized sync": b"S" + i32(MB),
    "oversized execute": b"E" + i32(MB),
}

BAD_BODIES = {
    "query with no end": message("Q", b"SELECT 1"),
    "query with a tail": message("Q", b"SELECT 1\0x"),
    "empty parse": message("P"),
    "parse short of types": message("P", cstr("") + cstr("SELECT 1") + i16(9)),
    "bind with no statement": message("B", b"\0"),
    "bind short of formats": message("B", b"\0s\0" + i16(500)),
    "bind value too long": message("B", b"\0s\0" + i16(0) + i16(1) + i32(0x7FFFFFF0) + b"x"),
    "bind value negative": message("B", b"\0s\0" + i16(0) + i16(1) + i32(-7) + i16(0)),
    "describe of nothing": message("D"),
    "describe of a third kind": message("D", b"X\0"),
    "close of a third kind": message("C", b"X\0"),
    "execute with no limit": message("E", b"\0"),
    "short function call": message("F", i32(177)),
}


def test_bad_startup_packets(proxy, connect):
    bystander = connect(proxy)
    for name, (data, sqlstate) in BAD_STARTUPS.items():
        client = connect(proxy, login=False)
        client.send(data)
        assert (name, fatal_sqlstate(client)) == (name, sqlstate)
    assert bystander.value("SELECT 1") == "1"


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_bad_frames(make_proxy, primary, database, connect, mode):
    proxy = make_proxy([primary], pool_mode=mode, pool_size=2)
    bystander = connect(proxy)
    bystander.query("CREATE TABLE t (i int)")
    for before in ("", "BEGIN; INSERT INTO t VALUES (1)"):
        for name, data in BAD_FRAMES.items():
            client = connect(proxy)
            client.query(before)
            client.send(data)
            assert (name, fatal_sqlstate(client)) == (name, "08P01")
    assert bystander.query("LOCK t; TABLE t") == []


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_bad_bodies(make_proxy, primary, connect, mode):
    """Each gets the server's own answer, or ends the connection."""
    proxy = make_proxy([primary], pool_mode=mode, pool_size=1)

    def answer(daemon, data):
        with connect(daemon) as client:
            wire.check(client.exchange(wire.parse("SELECT $1::text", "s"), wire.sync()))
            client.send(data, wire.sync(), wire.query("SELECT 'after'"), wire.terminate())
            return client.until_closed()

    for name, data in BAD_BODIES.items():
        direct, proxied = answer(primary, data), answer(proxy, data)
        if proxied and proxied[-1].kind == "E":
            assert (name, proxied[-1].fields["S"], proxied[-1].sqlstate) == (name, "FATAL", "08P01")
        else:
            assert (name, wire.kinds(proxied)) == (name, wire.kinds(direct))
            assert wire.sqlstates(proxied) == wire.sqlstates(direct)


COPY_STARTS = {
    "query": wire.query("COPY t FROM STDIN"),
    "extended": wire.statement("COPY t FROM STDIN") + wire.sync(),
}


@pytest.mark.parametrize("start", COPY_STARTS)
@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_bad_frames_in_a_copy(make_proxy, primary, database, connect, mode, start):
    """The server is waiting for data, so the error cannot wait for its replies."""
    proxy = make_proxy([primary], pool_mode=mode, pool_size=2)
    bystander = connect(proxy)
    bystander.query("CREATE TABLE t (i int)")
    for name, data in BAD_FRAMES.items():
        for waits in (True, False):
            with connect(proxy) as client:
                client.send(COPY_STARTS[start])
                if waits:
                    client.until("G")
                client.send(wire.copy_data("1\n"), data)
                last = client.until_closed()[-1]
                assert (name, last.fields["S"], last.sqlstate) == (name, "FATAL", "08P01")
    assert bystander.query("LOCK t; TABLE t") == []


@pytest.mark.parametrize("start", COPY_STARTS)
def test_a_copy_ignores_any_sync_or_flush(proxy, primary, database, connect, start):
    def answer(daemon):
        client = connect(daemon)
        client.query("CREATE TEMP TABLE t (i int)")
        client.send(COPY_STARTS[start])
        client.until("G")
        client.send(wire.copy_data("1\n"), message("S", b"x"), message("H", b"x"), wire.copy_done())
        client.send(wire.sync(), wire.query("TABLE t"), wire.terminate())
        return client.until_closed()

    direct = answer(primary)
    assert wire.rows(direct) == [("1",)]
    assert wire.kinds(answer(proxy)) == wire.kinds(direct)


def test_damaged_conversations_leave_the_pool_sound(make_proxy, database, connect):
    proxy = make_proxy(pool_mode="transaction", pool_size=1, statement_level_load_balance=True)
    bystander = connect(proxy)
    sound = b"".join(
        (
            wire.query("SET DateStyle = German"),
            wire.statement("SELECT $1::int", [1], "s"),
            wire.describe_statement("s"),
            wire.sync(),
            wire.query("BEGIN; PREPARE p AS SELECT 1; CREATE TEMP TABLE tt (i int)"),
            wire.query("COPY tt FROM STDIN"),
            wire.copy_data("1\n"),
            wire.copy_done(),
        )
    )
    rng = random.Random(1)
    for _ in range(80):
        data = bytearray(sound[: rng.randint(1, len(sound) + 60)])
        data[rng.randrange(len(data))] = rng.choice((0, 1, 255, rng.randrange(256)))
        with connect(proxy) as client, suppress(ConnectionError):
            client.send(data)
            with suppress(OSError):
                client.sock.shutdown(socket.SHUT_WR)
            client.until_closed()
        state = "SELECT current_setting('DateStyle'), to_regclass('tt')"
        assert bystander.query(state) == [("ISO, MDY", None)]


def test_stalled_messages_time_out(make_proxy, primary, connect):
    proxy = make_proxy(
        [primary], pool_mode="transaction", pool_size=1, client_stall_timeout="300ms"
    )
    idle = connect(proxy)
    streamed = wire.query(f"SELECT '{'x' * MB}'")
    halves = (b"Q\0", wire.query("SELECT 1")[:-1], streamed[: MB // 2])
    clients = [connect(proxy) for _ in halves]
    for client, half in zip(clients, halves, strict=True):
        client.send(half)
    for client in clients:
        assert fatal_sqlstate(client) in ("08P01", "57P05", "08006")
    assert idle.value("SELECT 1") == "1"


def test_half_a_short_message_holds_no_connection(make_proxy, primary, connect):
    proxy = make_proxy([primary], pool_mode="transaction", pool_size=1)
    slow, other = connect(proxy), connect(proxy)
    data = wire.query("SELECT 'slow'")
    slow.send(data[:9])
    assert other.value("SELECT 1") == "1"
    assert wire.rows(slow.exchange(data[9:])) == [("slow",)]


def test_stalled_login_times_out(make_proxy, connect):
    proxy = make_proxy(authentication_timeout="1s")
    silent, halfway = connect(proxy, login=False), connect(proxy, login=False)
    halfway.send(wire.startup(halfway.params)[:-3])
    assert wire.kinds(silent.until_closed()) in ("", "E")
    assert wire.kinds(halfway.until_closed()) == "E"


def test_client_that_never_reads(make_proxy, primary, database, connect):
    proxy = make_proxy([primary], num_init_children=1, env=SMALL_QUARANTINE)
    deaf, other = connect(proxy), connect(proxy)
    other.query("SELECT 1")
    before = proxy.memory()
    deaf.send(wire.query("SELECT repeat('x', 1000), generate_series(1, 60000)"))
    wait_for_event(primary, database, "ClientWrite")
    for n in range(200):
        assert other.extended("SELECT $1::int", n) == [(str(n),)]
    assert proxy.memory() - before < 12 * MB
    assert deaf.until_ready()[-2].strings == ["SELECT 60000"]


@pytest.mark.parametrize(
    "request_bytes",
    [wire.sync(), wire.query("SELECT 1"), wire.query("SHOW POOL_NODES"), wire.close_portal()],
    ids=["sync", "query", "answered_by_the_proxy", "no_sync"],
)
def test_client_that_only_writes(make_proxy, primary, connect, request_bytes):
    proxy = make_proxy([primary], num_init_children=1, env=SMALL_QUARANTINE)
    other, deaf = connect(proxy), connect(proxy, host=proxy.directory)
    before = proxy.memory()
    deaf.sock.settimeout(0.3)
    with pytest.raises(TimeoutError):  # The proxy must stop reading.
        for _ in range(64 * MB // (4096 * len(request_bytes))):
            deaf.sock.sendall(request_bytes * 4096)
    assert other.value("SELECT 1") == "1"
    assert proxy.memory() - before < 24 * MB


@pytest.mark.parametrize(
    "garbage",
    [b"D" + i32(2), message("Z"), message("S", b"no end") + message("Z", b"I"), None],
    ids=["bad_length", "empty_ready", "bad_status", "cut"],
)
def test_broken_server_ends_only_its_client(make_proxy, relay, connect, garbage):
    def meddle(data):
        if b"poison" in data and garbage is None:
            raise ConnectionResetError
        return garbage if b"poison" in data else data

    relay.meddle = meddle
    proxy = make_proxy([relay], failover_on_backend_error=False)
    bystander, client = connect(proxy), connect(proxy)
    bystander.query("BEGIN; CREATE TEMP TABLE tt (i int)")
    client.query("BEGIN; CREATE TEMP TABLE tt (i int)")
    client.send(wire.query("SELECT 'poi' || 'son'"))
    assert fatal_sqlstate(client).startswith("08")
    assert bystander.query("TABLE tt") == []
    assert connect(proxy).value("SELECT 1") == "1"
