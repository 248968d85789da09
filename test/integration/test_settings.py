"""A client's settings follow it to other connections, and reach no other client."""

import pytest

from support import wire
from support.servers import backends, catch_up, sql, wait_until
from support.stage import SHOW_SETTINGS


@pytest.fixture
def shared(make_proxy, primary):
    return make_proxy([primary], pool_mode="transaction", pool_size=1)


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_settings_reach_the_standby(make_proxy, primary, standby, make_role, connect, mode):
    proxy, role = make_proxy(pool_mode=mode, backend_weight0=0), make_role()
    clients = [
        connect(d, TimeZone="Asia/Tokyo", options="-c work_mem=99") for d in (primary, proxy)
    ]
    read = "SELECT '2020-03-04 05:06+00'::timestamptz, current_user, inet_server_port()"
    for change in (
        "SET DateStyle = German",
        "SELECT set_config('TimeZone', 'America/Lima', false)",
        f"SET ROLE {role}",
        "BEGIN; RESET ROLE; SET DateStyle = SQL; ROLLBACK",
        "RESET ALL",
        f"SET SESSION AUTHORIZATION {role}",
        "DISCARD ALL",
    ):
        for client in clients:
            client.query(change)
        expected = [(*clients[0].query(read)[0][:2], str(standby.port))]
        wait_until(
            lambda: clients[1].query(read)[0][2] == str(standby.port), f"reads after {change}"
        )
        assert clients[1].query(read) == expected
        assert clients[1].parameters == clients[0].parameters


def test_defaults_of_role_and_database(shared, cluster, primary, database, make_role, connect):
    role = make_role()
    sql(primary, f"ALTER ROLE {role} SET work_mem = '3MB'")
    sql(primary, f"ALTER DATABASE {database} SET DateStyle = German")
    catch_up(cluster)
    other = connect(shared, user=role, work_mem="8MB", DateStyle="SQL")
    direct, client = connect(primary, user=role), connect(shared, user=role)
    for text in ("", "SET work_mem = 99; SET DateStyle = ISO", "RESET ALL"):
        assert other.value("SHOW work_mem") == "8MB"
        assert client.query(f"{text}; {SHOW_SETTINGS}") == direct.query(f"{text}; {SHOW_SETTINGS}")
        assert client.parameters == direct.parameters


def test_a_login_takes_nothing_from_the_one_before(make_proxy, primary, make_role, connect):
    proxy = make_proxy(
        [primary], pool_mode="transaction", num_init_children=1, login_check_interval="1min"
    )
    kinds = [
        {},
        {"application_name": "one"},
        {"application_name": "two"},
        {"application_name": "tw\t"},
        {"TimeZone": "Asia/Tokyo"},
        {"TimeZone": "Asia/Seoul"},
        {"TimeZone": "Asia/Seoul", "user": make_role()},
        {"options": "-c DateStyle=German"},
        {"options": "-c DateStyle=German -c local_preload_libraries="},
    ]
    servers = [connect(primary, **kind) for kind in kinds]
    expected = [(server.parameters, server.query(SHOW_SETTINGS)) for server in servers]
    for n in [*range(len(kinds)), *reversed(range(len(kinds))), 1, 1, 2, 2]:
        client = connect(proxy, **kinds[n])
        assert (dict(client.parameters), client.query(SHOW_SETTINGS)) == expected[n], kinds[n]


def test_values_stay_text(shared, connect):
    x, y = connect(shared), connect(shared)
    for value in ("'; SELECT 1 / 0; --", "\\", '"a", $$b$$', " é\n", "", "DEFAULT", "v" * 70_000):
        x.extended("SELECT set_config('app.note', $1, false)", value)
        y.query("SET app.note = 'other'")
        assert x.value("SHOW app.note") == value
    x.query('SET search_path = "a,b", "$user", "Q""x"')
    y.query("SET search_path = public")
    assert x.value("SHOW search_path") == '"a,b", "$user", "Q""x"'


def test_hundreds_of_settings(shared, connect):
    x, y = connect(shared), connect(shared)
    x.query(";".join(f"SET app.n{n} = {n}" for n in range(300)))
    read = "SELECT " + " || ".join(f"current_setting('app.n{n}', true)" for n in range(300))
    assert x.value(read) == "".join(map(str, range(300)))
    x.close()
    assert not y.value(read)


def test_startup_parameters_get_no_extra_privilege(shared, make_role, connect):
    role = make_role()
    connect(shared, user=role).query("SELECT 1")
    for options in ("-c log_statement=all", "-c role=postgres"):
        with pytest.raises(wire.ServerError, match="FATAL 42501"):
            connect(shared, user=role, options=options)


def test_write_never_runs_without_its_role(shared, primary, database, make_role, connect):
    role = make_role()
    login = make_role(f"LOGIN IN ROLE {role}")
    sql(primary, "CREATE TABLE t (who name); GRANT ALL ON t TO PUBLIC", database)
    x, y = connect(shared, user=login), connect(shared, user=login)
    x.query(f"SET ROLE {role}")
    y.query("SELECT 1")
    sql(primary, f"REVOKE {role} FROM {login}")
    with pytest.raises(wire.ServerError):
        x.query("INSERT INTO t VALUES (current_user)")
    assert y.query("TABLE t") == []
    assert y.value("SELECT current_user") == login


def test_timeouts_stay_with_their_client(shared, connect):
    x, y = connect(shared), connect(shared)
    x.query("SET statement_timeout = 100")
    y.query("SELECT pg_sleep(0.25)")
    assert x.error("SELECT pg_sleep(30)") == "57014"


def test_steady_client_costs_no_extra_statements(make_proxy, relay, connect):
    client = connect(make_proxy([relay], pool_mode="transaction", pool_size=1), work_mem="9MB")
    client.query("SET DateStyle = German")
    for _ in range(3):
        client.query("SELECT 1")
    relay.requests.clear()
    client.query("SELECT 1")
    assert relay.requests == [wire.query("SELECT 1")]


def test_server_sees_the_current_application(shared, primary, database, connect):
    for client in [connect(shared, application_name=name) for name in ("one", "two")] * 2:
        client.query("BEGIN; SELECT txid_current()")
        name = client.params["application_name"]
        assert backends(primary, database, f"application_name = '{name}'")
        client.query("COMMIT")
