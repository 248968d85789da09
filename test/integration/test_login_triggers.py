"""An event trigger ON login runs for every client, as it does on a direct connection."""

import pytest

from support import wire
from support.passwords import knowing, start
from support.routes import known
from support.servers import BACKEND_PID, sql

SCHEMA = """
CREATE TABLE logins (application text);
CREATE FUNCTION welcome() RETURNS event_trigger LANGUAGE plpgsql AS $$
DECLARE
    application text := current_setting('application_name');
BEGIN
    IF session_user = '{user}' AND NOT pg_is_in_recovery() THEN
        {check}
        INSERT INTO public.logins VALUES (application);
        PERFORM set_config('app.tenant', 'of ' || application, false);
        SET ROLE {limited};
    END IF;
END$$;
GRANT ALL ON logins TO PUBLIC;
"""
TRIGGER = "CREATE EVENT TRIGGER welcome ON login EXECUTE FUNCTION welcome()"
WHO = "SELECT current_user, nullif(current_setting('app.tenant', true), '')"
MODES = ["session", "transaction"]


@pytest.fixture
def roles(make_role, server_version):
    if server_version < 17:
        pytest.skip("login triggers need PostgreSQL 17")
    limited = make_role("NOLOGIN")
    return {"limited": limited, "user": make_role(f"LOGIN IN ROLE {limited}")}


@pytest.fixture
def database(make_database, roles):
    return make_database(SCHEMA.format(check="", **roles))


@pytest.mark.parametrize("mode", MODES)
def test_every_client_gets_what_the_trigger_sets(
    make_proxy, primary, roles, database, connect, mode
):
    sql(primary, TRIGGER, database)
    proxy = make_proxy(pool_mode=mode, backend_weight0=0)
    for daemon in (primary, proxy):
        for name in "abcab":
            with connect(daemon, user=roles["user"], application_name=name) as client:
                for _ in range(3):
                    assert client.query(WHO) == [(roles["limited"], f"of {name}")]
                client.query("DISCARD ALL")
                assert client.query(WHO) == [(roles["user"], None)]
    seen = sql(primary, "SELECT string_agg(application, '') FROM logins", database)
    assert seen == [("abcab" * 2,)]
    proxy.wait_for_log("has a login event trigger")


@pytest.mark.parametrize("secret", [False, True])
def test_the_trigger_judges_the_client_s_own_parameters(
    make_proxy, make_database, primary, roles, connect, secret
):
    check = "IF application <> 'known' THEN RAISE 'go away'; END IF;"
    database = make_database(SCHEMA.format(check=check, **roles) + TRIGGER)
    passwd = {roles["user"]: "secret"} if secret else {}
    proxy = start(make_proxy, [primary], passwd, pool_mode="transaction")
    options = {"user": roles["user"], "authenticate": knowing("secret")}
    for _ in range(2):
        client = connect(proxy, database, application_name="known", **options)
        assert client.query(WHO) == [(roles["limited"], "of known")]
        with pytest.raises(wire.ServerError, match="go away"):
            connect(proxy, database, application_name="other", **options)


@pytest.mark.parametrize("where", ["proxy", "server"])
def test_a_trigger_that_comes_and_goes(make_proxy, primary, roles, database, connect, where):
    interval = "10min" if where == "proxy" else 0
    proxy = make_proxy(
        [primary], pool_mode="transaction", num_init_children=1, login_check_interval=interval
    )
    admin = connect(proxy if where == "proxy" else primary)
    earlier = connect(proxy, user=roles["user"])
    admin.query(TRIGGER)
    later = connect(proxy, user=roles["user"], application_name="later")
    assert later.query(WHO) == [(roles["limited"], "of later")]
    assert earlier.query(WHO) == [(roles["user"], None)]

    admin.query("DROP EVENT TRIGGER welcome")
    connect(proxy, user=roles["user"])  # Its own connection shows that the trigger has gone.
    clients = [connect(proxy, user=roles["user"]) for _ in range(2)]
    known(earlier, WHO)  # Its look-up would take a connection from the pool for a moment.
    assert clients[0].value(BACKEND_PID) == clients[1].value(BACKEND_PID)
    assert clients[0].query(WHO) == [(roles["user"], None)]


def test_ignore_login_triggers(make_proxy, primary, roles, database, connect):
    sql(primary, TRIGGER, database)
    proxy = make_proxy([primary], pool_mode="transaction", pool_size=1, ignore_login_triggers=True)
    clients = [connect(proxy, user=roles["user"]) for _ in range(3)]
    assert len({client.value(BACKEND_PID) for client in clients}) == 1
