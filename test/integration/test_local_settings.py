"""A transaction that takes its tenant from a local setting still reads on a standby."""

import psycopg
import pytest

from support import wire
from support.routes import known, reaches
from support.servers import backends, catch_up, paused_replay, sql, wait_for_event, wait_until
from support.wire import bind, execute, parse, query, statement, sync

SCHEMA = """
CREATE TABLE t AS SELECT 1 AS i;
CREATE TABLE docs AS SELECT unnest(ARRAY['{user}', '{a}', '{b}']) AS owner;
ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON docs
    USING (owner = coalesce(nullif(current_setting('app.tenant', true), ''), current_user));
GRANT ALL ON t, docs TO PUBLIC;
"""
READ = "SELECT owner, inet_server_port() FROM docs"
CONFIG = "SELECT set_config('app.tenant', $1, true)"
SETTERS = {
    "set": lambda who: query(f"SET LOCAL app.tenant = '{who}'"),
    "set, extended": lambda who: statement(f"SET LOCAL app.tenant TO {who}") + sync(),
    "role": lambda who: query(f"SET LOCAL ROLE {who}"),
    "constant": lambda who: query(f"SELECT set_config('app.tenant', '{who}', true)"),
    "parameter": lambda who: statement(CONFIG, [who]) + sync(),
    "prepared": lambda who: bind([who], "set") + execute() + sync(),
    "bound name": lambda who: (
        statement("SELECT set_config($1, $2, true)", ["role", who]) + sync()
    ),
}
READS = [query(READ), statement(READ) + sync(), bind(name="read") + execute() + sync()]
SHARED = {"pool_mode": "transaction", "pool_size": 1, "num_init_children": 1}
QUICK = {"auto_prepare": True, "read_batching": True, "env": {"PGPROXY_TEST_QUICK_READS": "1"}}


@pytest.fixture
def roles(make_role):
    a, b = make_role("NOLOGIN"), make_role("NOLOGIN")
    return {"a": a, "b": b, "user": make_role(f"LOGIN IN ROLE {a}, {b}")}


@pytest.fixture
def database(make_database, roles):
    return make_database(SCHEMA.format(**roles))


@pytest.fixture
def login(connect, roles, database, standby):
    """A client whose reads have begun to reach the standby."""

    def open_client(proxy):
        client = connect(proxy, database, roles["user"])
        client.extended(CONFIG, "")
        client.query("SELECT pg_sleep(0)")
        known(client, CONFIG, "SELECT pg_sleep(0)")
        reaches(client, standby)
        wait_until(lambda: client.query(READ)[0][1] == str(standby.port), "a balanced read")
        wire.check(client.exchange(parse(CONFIG, "set"), parse(READ, "read"), sync()))
        return client

    return open_client


def rows(client, messages):
    return wire.rows(wire.check(client.exchange(messages)))


def enter(client, tenant, how="parameter"):
    client.query("BEGIN")
    rows(client, SETTERS[how](tenant))


@pytest.mark.parametrize("settings", [{}, SHARED, SHARED | QUICK], ids=["session", "one", "quick"])
def test_tenants_read_their_own_rows_on_the_standby(make_proxy, login, roles, standby, settings):
    proxy = make_proxy(backend_weight0=0, **settings)
    clients = {name: login(proxy) for name in roles.values()}
    for how in SETTERS:
        for tenant in roles["a"], roles["b"]:
            enter(clients[tenant], tenant, how)
        for read in READS * 3:
            for name, client in clients.items():
                assert rows(client, read) == [(name, str(standby.port))], how
        for tenant in roles["a"], roles["b"]:
            clients[tenant].query("COMMIT")
            for read in READS:
                assert rows(clients[tenant], read) == [(roles["user"], str(standby.port))], how


def test_psycopg(make_proxy, login, roles, database, standby):
    proxy = make_proxy(backend_weight0=0, **SHARED)
    login(proxy)
    with psycopg.connect(
        host=proxy.host, port=proxy.port, dbname=database, user=roles["user"]
    ) as c:
        for tenant in [roles["a"], roles["b"]] * 8:
            c.execute("SELECT set_config('app.tenant', %s, true)", [tenant])
            assert c.execute(READ).fetchall() == [(tenant, standby.port)]
            c.commit()


def test_a_read_sees_a_commit_that_the_standby_lacks(make_proxy, login, roles, primary, standby):
    proxy = make_proxy(backend_weight0=0)
    reader, writer = login(proxy), login(proxy)
    enter(reader, roles["a"])
    assert reader.query(READ) == [(roles["a"], str(standby.port))]
    with paused_replay(standby):
        enter(writer, roles["a"], "role")
        writer.query("INSERT INTO docs VALUES (current_user)")
        writer.query("COMMIT")
        assert reader.query(READ) == [(roles["a"], str(primary.port))] * 2


def test_a_lagging_standby_does_not_grant_a_revoked_role(
    make_proxy, login, connect, roles, standby
):
    proxy = make_proxy(backend_weight0=0)
    client = login(proxy)
    with paused_replay(standby):
        connect(proxy, "postgres").query("REVOKE {a} FROM {user}".format(**roles))
        client.query("BEGIN")
        assert client.error(f"SET LOCAL ROLE {roles['a']}") == "42501"


def test_nothing_runs_without_a_role_that_was_revoked(make_proxy, login, roles, cluster):
    client = login(make_proxy(backend_weight0=0))
    enter(client, roles["a"], "role")
    sql(cluster.primary, "REVOKE {a} FROM {user}".format(**roles))
    catch_up(cluster)
    client.send(query(READ))
    replies = client.until_closed()
    assert (wire.rows(replies), wire.sqlstates(replies)) == ([], ["42501"])


def test_a_retry_keeps_the_tenant(make_proxy, login, roles, database, primary, standby):
    client = login(make_proxy(backend_weight0=0, **SHARED))
    enter(client, roles["a"])
    client.send(query(f"{READ}, pg_sleep(30 * (inet_server_port() = {standby.port})::int)"))
    sql(standby, f"SELECT pg_terminate_backend({wait_for_event(standby, database, 'PgSleep')})")
    assert wire.rows(wire.check(client.until_ready())) == [(roles["a"], str(primary.port))]


def test_an_error_leaves_the_connection_clean(make_proxy, login, roles, database, standby):
    proxy = make_proxy(backend_weight0=0, **SHARED)
    client, other = login(proxy), login(proxy)
    before = backends(standby, database)
    enter(client, roles["a"])
    assert client.error("SELECT 1 / 0") == "22012"
    client.query("ROLLBACK")
    enter(client, roles["a"])
    client.send(query("SELECT pg_sleep(30)"))
    wait_for_event(standby, database, "PgSleep")
    assert backends(standby, database) == before
    client.cancel()
    assert wire.sqlstates(client.until_ready()) == ["57014"]
    assert other.query(READ) == [(roles["user"], str(standby.port))]
    assert client.error(READ) == "25P02"


def test_a_client_that_leaves_takes_its_tenant_along(make_proxy, login, roles, database, standby):
    proxy = make_proxy(backend_weight0=0, **SHARED)
    client, other = login(proxy), login(proxy)
    enter(client, roles["a"])
    client.send(query("SELECT pg_sleep(30)"))
    wait_for_event(standby, database, "PgSleep")
    client.drop()
    assert other.query(READ)[0][0] == roles["user"]


@pytest.mark.parametrize(
    ("setter", "settings"),
    [
        ("SET LOCAL TimeZone = 'Asia/Tokyo'", {}),
        ("SET LOCAL transaction_read_only = on", {}),
        ("SET LOCAL a.b = 1; SET LOCAL a.c = 2", {}),
        ("/*NO LOAD BALANCE*/ SET LOCAL a.b = 1", {}),
        (f"SET LOCAL a.b = '{'x' * 17_000}'", {}),
        ("SELECT set_config('a.b', current_user, true)", {}),
        ("SELECT set_config('a.b', 'c', true)", {"write_function_list": "set_config"}),
        ("SET LOCAL a.b = 1", {"defer_begin": False}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_other_forms_open_the_transaction(make_proxy, login, roles, primary, setter, settings):
    client = login(make_proxy(backend_weight0=0, **settings))
    client.query("BEGIN")
    client.query(setter)
    assert client.query(READ) == [(roles["user"], str(primary.port))]


def test_a_namesake_of_set_config_runs_once(make_proxy, login, roles, database, cluster):
    namesake = """CREATE FUNCTION set_config(text, int, bool) RETURNS int LANGUAGE sql
        AS 'UPDATE t SET i = i + 1 RETURNING i'"""
    sql(cluster.primary, namesake, database)
    catch_up(cluster)
    client = login(make_proxy(backend_weight0=0))
    client.query("BEGIN")
    assert client.value("SELECT set_config('a.b', 1, true)") == "2"
    assert client.query(READ) == [(roles["user"], str(cluster.primary.port))]
    assert client.value("TABLE t") == "2"
