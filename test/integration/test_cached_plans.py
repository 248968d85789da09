"""A plan that has folded one client's setting into a constant serves no other client."""

import pytest

from support import processes, wire
from support.wire import bind, execute, parse, query, statement, sync

SCHEMA = """
CREATE FUNCTION tenant() RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$BEGIN
    RETURN coalesce(nullif(current_setting('app.tenant', true), ''), current_user);
END$$;
CREATE TABLE docs AS SELECT unnest(ARRAY['a', 'b', '{user}', '{a}', '{b}']) AS owner;
ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON docs USING (owner = tenant());
GRANT SELECT ON docs TO PUBLIC;
CREATE FUNCTION mine() RETURNS text STABLE LANGUAGE plpgsql
    AS $$BEGIN RETURN (SELECT owner FROM docs); END$$;
CREATE FUNCTION enter(who text) RETURNS void LANGUAGE plpgsql
    AS $$BEGIN PERFORM set_config('app.tenant', who, true); END$$;
CREATE FUNCTION mine_as(who text) RETURNS text LANGUAGE plpgsql
    AS $$BEGIN PERFORM enter(who); RETURN mine(); END$$;
"""
READ = "SELECT owner FROM docs"
CALL = "SELECT mine()"

# How a client prepares, and how it then reads.
READS = {
    "named": (parse(READ, "s") + sync(), bind(name="s") + execute() + sync()),
    "sql": (query(f"PREPARE s AS {READ}"), query("EXECUTE s")),
    "unnamed": (None, statement(READ) + sync()),
    "function": (None, query(CALL)),
    "function, extended": (None, statement(CALL) + sync()),
}
# How a client takes a tenant: for the session, or in each transaction.
FOR_SESSION = {
    "set": "SET app.tenant = '{}'",
    "set_config": "SELECT set_config('app.tenant', '{}', false)",
    "role": "SET ROLE {}",
}
FOR_TRANSACTION = {
    "local": "SET LOCAL app.tenant = '{}'",
    "local set_config": "SELECT set_config('app.tenant', '{}', true)",
    "local function": "SELECT enter('{}')",
    "local role": "SET LOCAL ROLE {}",
}
QUICK = {"auto_prepare": True, "read_batching": True, "env": {"PGPROXY_TEST_QUICK_READS": "1"}}


@pytest.fixture
def roles(make_role):
    a, b = make_role("NOLOGIN"), make_role("NOLOGIN")
    return {"a": a, "b": b, "user": make_role(f"LOGIN IN ROLE {a}, {b}")}


@pytest.fixture
def database(make_database, roles):
    return make_database(SCHEMA.format(**roles))


@pytest.fixture
def login(connect, roles, database):
    return lambda daemon, **options: connect(daemon, database, roles["user"], **options)


@pytest.fixture
def make_pool(make_proxy, primary):
    shared = {"pool_mode": "transaction", "pool_size": 1, "num_init_children": 1}
    return lambda nodes=(primary,), **settings: make_proxy(nodes, **{**shared, **settings})


def owners(client, *messages):
    return wire.rows(wire.check(client.exchange(*messages)))


def wrong_rows(daemon, login, roles, how, read):
    """Two tenants take turns with a client that has none. Returns what any saw of another's."""
    prepare, run = READS[read]
    tenants = [roles["a"], roles["b"]] if "role" in how else ["a", "b"]
    clients = {roles["user"]: login(daemon)}
    for tenant in tenants:
        clients[tenant] = login(daemon, params={"app.tenant": tenant} if how == "startup" else {})
        if how in FOR_SESSION:
            clients[tenant].query(FOR_SESSION[how].format(tenant))
    for client in clients.values():
        if prepare:
            owners(client, prepare)
    wrong = set()
    for tenant, client in list(clients.items()) * 8:
        local = how in FOR_TRANSACTION and tenant in tenants
        if local:
            client.query("BEGIN")
            client.query(FOR_TRANSACTION[how].format(tenant))
        if (found := owners(client, run)) != [(tenant,)]:
            wrong.add(f"{how}, {read}: {tenant} saw {found}")
        if local:
            client.query("COMMIT")
    for client in clients.values():
        client.close()
    return wrong


@pytest.mark.parametrize("setup", ["direct", "plain", "quick", "standby", "session standby"])
def test_each_tenant_sees_its_own_rows(make_pool, cluster, login, roles, setup):
    settings = {
        "quick": {**QUICK, "pool_size": 2},
        "standby": {"nodes": cluster.servers, "backend_weight0": 0},
        "session standby": {
            "nodes": cluster.servers, "backend_weight0": 0, "pool_mode": "session", "pool_size": 6
        },
    }.get(setup, {})  # fmt: skip
    daemon = cluster.primary if setup == "direct" else make_pool(**settings)
    ways = ["startup", *FOR_SESSION, *FOR_TRANSACTION]
    wrong = [wrong_rows(daemon, login, roles, how, read) for how in ways for read in READS]
    assert not set().union(*wrong)


SET = "SET LOCAL app.tenant = 'b'"
STRICT = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"
FAILED = f"BEGIN; {SET}; SAVEPOINT s; SET LOCAL work_mem = 'bad'"
# What runs first, and the units that then go in one write.
AT_ONCE = {
    "one Query": (None, [query(f"{SET}; {CALL}")]),
    "two": (None, [query("SET app.tenant = 'b'"), query(CALL)]),
    "one function": (None, [query("SELECT mine_as('b')")]),
    "one unit": (None, [statement("SET app.tenant = 'b'") + statement(CALL) + sync()]),
    "a Query in a unit": (None, [statement("SET app.tenant = 'b'") + query(CALL)]),
    "a streamed Query": (None, [query(f"{SET}; {CALL} -- {'long ' * 60_000}")]),
    "modes in the Query": ("BEGIN", [query(f"{SET}; {STRICT}; {CALL}")]),
    "modes in the unit": (f"BEGIN; {SET}", [statement(STRICT) + statement(CALL) + sync()]),
    "an open portal": (
        "BEGIN",
        [
            parse(CALL) + bind(portal="p") + sync(),
            query(f"SAVEPOINT s; {SET}"),
            execute("p") + sync(),
        ],
    ),
    "after a transaction": (
        None,
        [query("SELECT WHERE false; COMMIT; BEGIN"), query(SET), query(STRICT), query(CALL)],
    ),
    "a failed transaction": (FAILED, [query(CALL), query(f"ROLLBACK TO s; {CALL}")]),
    "a failed unit": (
        FAILED,
        [statement(CALL) + sync(), statement("ROLLBACK TO s") + statement(CALL) + sync()],
    ),
}


@pytest.mark.parametrize("case", AT_ONCE)
def test_a_tenant_that_is_taken_and_used_at_once(make_pool, primary, login, roles, case):
    before, units = AT_ONCE[case]
    stories = []
    for daemon in (primary, make_pool()):
        other, client = login(daemon), login(daemon)
        other.query("SELECT mine_as(NULL)")
        assert other.value(CALL) == other.value(CALL) == roles["user"]
        if before:
            client.exchange(query(before))
        replies = client.exchange(*units, ready=len(units))
        stories.append((wire.kinds(replies), wire.sqlstates(replies), wire.rows(replies)))
        client.exchange(query("COMMIT"))
        assert other.value(CALL) == roles["user"]
    assert stories[0][2] == [("b",)]
    assert stories[1] == stories[0]


def test_modes_after_a_pipelined_query(make_pool, login):
    """A discard takes a snapshot, so it must not come between BEGIN and SET TRANSACTION."""
    proxy = make_pool()
    login(proxy).query(READ)
    units = [READ, "BEGIN", SET, STRICT, READ, "COMMIT"]
    replies = wire.check(login(proxy).exchange(*map(query, units), ready=len(units)))
    assert wire.rows(replies)[-1] == ("b",)


def test_plans_that_move_to_another_child(make_pool, login):
    proxy = make_pool(num_init_children=8, clients_per_child=1)
    clients = {tenant: login(proxy) for tenant in "ab"}
    assert len(set(processes.owners(proxy, clients.values()))) == 2
    for tenant, client in list(clients.items()) * 4:
        assert client.value(f"SET LOCAL app.tenant = '{tenant}'; {CALL}") == tenant


def test_a_reset_that_keeps_plans(make_pool, login):
    proxy = make_pool(pool_mode="session", reset_query_list="ABORT; RESET ALL")
    for tenant in "abab":
        with login(proxy) as client:
            client.query(f"SET app.tenant = '{tenant}'")
            assert client.value(CALL) == tenant


def test_a_discard_does_not_change_what_a_constant_means(make_pool, primary, login):
    for daemon in (primary, make_pool()):
        client, other = login(daemon), login(daemon, params={"app.tenant": "a"})
        owners(client, parse("SELECT extract(month FROM date '01/02/2020')::int", "s"), sync())
        client.query("SET DateStyle = 'ISO, DMY'")
        for _ in range(3):
            assert owners(client, bind(name="s"), execute(), sync()) == [("1",)]
            other.query(CALL)


@pytest.mark.parametrize("settings", [{}, QUICK], ids=["plain", "quick"])
def test_clients_with_equal_settings_keep_their_plans(make_pool, relay, login, settings):
    proxy = make_pool([relay], **settings)
    clients = [login(proxy, params={"app.tenant": "a"}) for _ in range(3)]
    prepare, run = READS["named"]

    def take_turns():
        for client in clients * 3:
            assert owners(client, run) == [("a",)]
            client.query("BEGIN; SET TRANSACTION READ ONLY")
            assert client.extended(CALL) == [("a",)]
            client.query("COMMIT")

    for client in clients:
        owners(client, prepare)
    take_turns()
    relay.requests.clear()
    take_turns()
    assert b"DISCARD" not in b"".join(relay.requests)


def test_a_client_keeps_the_plans_that_it_made_itself(make_pool, relay, login):
    client = login(make_pool([relay]))
    for _ in range(4):
        assert client.value(f"SET LOCAL app.tenant = 'a'; {CALL}") == "a"
    assert b"DISCARD" not in b"".join(relay.requests)


@pytest.mark.parametrize("end", ["ROLLBACK", "COMMIT", "ROLLBACK TO s"])
def test_a_failed_transaction_can_end_with_a_discard_still_due(make_pool, login, roles, end):
    proxy = make_pool()
    other, client = login(proxy), login(proxy)
    other.query("SELECT 1")
    for text in "BEGIN", "SAVEPOINT s", SET:
        client.query(text)
    assert client.error("SET LOCAL work_mem = 'bad'") == "22023"
    assert wire.sqlstates(client.exchange(statement(CALL), sync())) == ["25P02"]
    client.extended(end)
    assert client.extended(CALL) == [(roles["user"],)]
