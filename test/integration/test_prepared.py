"""Prepared statements are shared where they can be, and bounded on both sides."""

import pytest

from support import wire
from support.servers import SMALL_QUARANTINE, sql, wait_until

MB = 1 << 20


@pytest.fixture
def make_pool(make_proxy, primary):
    shared = {"pool_mode": "transaction", "pool_size": 1}
    return lambda nodes=(primary,), **settings: make_proxy(nodes, **{**shared, **settings})


def prepare(client, name, text):
    return wire.sqlstates(client.exchange(wire.parse(text, name), wire.sync()))


def run(client, name, *values):
    replies = client.exchange(wire.bind(values, name), wire.execute(), wire.sync())
    return wire.rows(wire.check(replies))


def test_running_again_parses_nothing(make_pool, relay, connect):
    proxy = make_pool([relay], num_init_children=1)
    clients = [connect(proxy) for _ in range(3)]
    for n, client in enumerate(clients * 2):
        if n < 3:
            assert prepare(client, f"name{n}", "SELECT 'marker', $1::int") == []
        run(client, f"name{n % 3}", 0)
    relay.requests.clear()
    for n, client in enumerate(clients * 5):
        assert run(client, f"name{n % 3}", n) == [("marker", str(n))]
    assert b"marker" not in b"".join(relay.requests)


def test_statement_moves_to_a_standby_and_back(make_proxy, standby, primary, connect):
    client = connect(make_proxy(statement_level_load_balance=True))
    assert prepare(client, "s", "SELECT inet_server_port() + $1") == []
    client.query("PREPARE q (int) AS SELECT inet_server_port() + $1")
    for port in (standby.port, primary.port):
        expected = [(str(port + 1),)]
        wait_until(lambda expected=expected: run(client, "s", 1) == expected)
        wait_until(lambda expected=expected: client.query("EXECUTE q (1)") == expected)


def test_max_prepared_statements(make_pool, primary, database, connect):
    # Seen from inside a function, the view is the server's own.
    count = (
        "SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE '%' || 'mark' || 'er%'"
    )
    sql(primary, f"CREATE FUNCTION held() RETURNS bigint LANGUAGE sql AS $${count}$$", database)
    proxy = make_pool(max_prepared_statements=5, num_init_children=1)  # A handover drops them all.
    client, witness = connect(proxy), connect(proxy)
    for n in range(30):
        assert prepare(client, f"s{n}", f"SELECT 'marker', {n}") == []
    for n in [*range(30)] * 2:
        assert run(client, f"s{n}") == [("marker", str(n))]
    assert 1 <= int(witness.value("SELECT held()")) <= 5


def test_eviction_survives_errors_in_a_pipeline(make_pool, connect):
    client = connect(make_pool(max_prepared_statements=2))
    for n in range(6):
        assert prepare(client, f"s{n}", f"SELECT {n} / $1") == []
    units, expected = [], []
    for n in range(40):
        first, second, divisor = n % 6, n * 5 % 6, min(n % 3, 1)
        units += [wire.bind([divisor], f"s{first}"), wire.execute()]
        units += [wire.bind([1], f"s{second}"), wire.execute(), wire.sync()]
        expected += [(str(first),), (str(second),)] * divisor
    replies = client.exchange(*units, ready=40)
    assert wire.rows(replies) == expected
    assert wire.sqlstates(replies) == ["22012"] * 14


def test_max_client_statements(make_pool, connect):
    proxy = make_pool(max_client_statements=3)
    client = connect(proxy)
    assert [prepare(client, name, "SELECT 1") for name in "abcd"] == [[], [], [], ["54000"]]
    assert client.error("PREPARE d AS SELECT 1") == "54000"
    assert client.extended("SELECT 2") == [("2",)]
    assert prepare(connect(proxy), "d", "SELECT 1") == []
    wire.check(client.exchange(wire.close_statement("a"), wire.sync()))
    assert prepare(client, "d", "SELECT 4") == []
    assert run(client, "d") == [("4",)]
    client.query("DEALLOCATE ALL")
    assert [prepare(client, name, "SELECT 1") for name in "abc"] == [[], [], []]


def test_max_client_statement_bytes(make_pool, connect):
    client = connect(make_pool(max_client_statement_bytes="100kB"))
    texts = {name: f"SELECT length('{name * 40_000}')" for name in "abc"}
    assert [prepare(client, *item) for item in texts.items()] == [[], [], ["54000"]]
    client.query("DEALLOCATE a")
    assert prepare(client, "c", texts["c"]) == []
    assert run(client, "c") == [("40000",)]


def test_refusal_fails_the_transaction_like_any_error(make_pool, database, connect):
    client = connect(make_pool(max_client_statements=1))
    client.query("CREATE TABLE t (i int); PREPARE a AS SELECT 1")
    insert = wire.statement("INSERT INTO t VALUES (1)")
    replies = client.exchange(insert, wire.parse("SELECT 2", "b"), insert, wire.sync())
    assert wire.kinds(replies) == "12CEZ"
    client.query("BEGIN; INSERT INTO t VALUES (2)")
    assert prepare(client, "b", "SELECT 2") == ["54000"]
    assert client.status == "E"
    client.query("COMMIT")
    assert client.query("TABLE t") == []


@pytest.mark.parametrize("kind", ["unnamed", "closed", "kept"])
def test_memory_levels_off(make_pool, connect, kind):
    limits = {"max_client_statement_bytes": "1MB", "statement_cache_size": "1MB"}
    proxy = make_pool(env=SMALL_QUARANTINE, max_prepared_statements=20, **limits)
    clients = [connect(proxy) for _ in range(2)]
    padding = "x" * 20_000

    def load(numbers):
        for n in numbers:
            name = "" if kind == "unnamed" else f"s{n}"
            unit = wire.statement(f"SELECT {n} AS c{n} /* {padding} */", name=name)
            closing = wire.close_statement(name) if kind == "closed" else b""
            replies = clients[n % 2].exchange(unit, closing, wire.sync())
            if kind != "kept" or wire.sqlstates(replies) != ["54000"]:
                assert wire.rows(replies) == [(str(n),)]

    load(range(400))
    before = proxy.memory()
    load(range(400, 1200))  # 16 MB of text
    assert proxy.memory() - before < 6 * MB


def test_changed_result_keeps_no_other_read_off_the_standby(make_proxy, standby, database, connect):
    proxy = make_proxy(backend_weight0=0)
    client, other = connect(proxy), connect(proxy)
    where, port = "SELECT inet_server_port() FROM changing", str(standby.port)
    client.query("CREATE TABLE changing AS SELECT 1 AS i")
    wait_until(lambda: client.value(where) == port)
    run = wire.bind((), "s") + wire.execute() + wire.sync()
    wire.check(client.exchange(wire.parse("SELECT * FROM changing", "s") + run))
    other.query("ALTER TABLE changing ADD j int")
    wait_until(lambda: other.value(where) == port)
    assert wire.sqlstates(client.exchange(run)) == ["0A000"]
    client.query(where)
    wait_until(lambda: client.value(where) == port)


def test_eviction_spares_a_name_that_is_being_replaced(make_pool, connect):
    client = connect(make_pool(max_prepared_statements=2))
    client.query("BEGIN")
    for name in "ab":
        assert prepare(client, name, f"SELECT '{name}'") == []
    replace = wire.close_statement("a") + wire.parse("SELECT 'new'", "a")
    wire.check(client.exchange(replace, wire.parse("SELECT 'c'", "c"), wire.sync()))
    assert run(client, "a") == [("new",)]


@pytest.mark.parametrize("by_sql", [False, True])
@pytest.mark.parametrize("committed", [False, True])
def test_new_statement_finds_a_new_table(make_pool, database, connect, by_sql, committed):
    """A server's old statement goes on reading a table that another has come to hide."""
    proxy = make_pool(num_init_children=1)
    old, new, other = (connect(proxy, search_path="tenant, public") for _ in range(3))
    text = "SELECT s FROM t"

    def define(client):
        if by_sql:
            client.query(f"PREPARE s AS {text}")
        else:
            assert prepare(client, "s", text) == []

    def run_after_a_move(client):
        other.query("SELECT 1")
        return run(client, "s")

    old.query("CREATE SCHEMA tenant; CREATE TABLE public.t AS SELECT 'public' AS s")
    define(old)
    assert run_after_a_move(old) == [("public",)]
    new.query("BEGIN; CREATE TABLE tenant.t AS SELECT 'tenant' AS s" + "; COMMIT" * committed)
    define(new)
    new.query("COMMIT")
    assert run_after_a_move(new) == [("tenant",)]


@pytest.mark.parametrize("padding", [0, 100])
def test_new_statement_reads_the_clock_anew(make_pool, connect, padding):
    text = f"SELECT extract(epoch FROM '{' ' * padding}now'::timestamptz)"
    proxy = make_pool(num_init_children=1)
    old, new, other = (connect(proxy) for _ in range(3))
    for client in (old, new):
        before = other.value("SELECT extract(epoch FROM clock_timestamp())")
        assert prepare(client, "s", text) == []
        other.query("SELECT 1")
        assert float(run(client, "s")[0][0]) > float(before)


@pytest.mark.parametrize(
    ("text", "setting"),
    [
        ("SELECT 'a'::bytea::text", {"bytea_output": "escape"}),
        ("SELECT pi()::text", {"extra_float_digits": "-10"}),
        ("SELECT quote_ident('a')", {"quote_all_identifiers": "on"}),
    ],
)
def test_folded_constant_stays_with_its_settings(make_pool, primary, connect, text, setting):
    proxy = make_pool(num_init_children=1)
    for settings in (setting, {}):
        client = connect(proxy, **settings)
        assert prepare(client, "s", text) == []
        assert run(client, "s") == connect(primary, **settings).query(text)
