"""Open sessions outlive a change of password, and the old one admits nobody new."""

from contextlib import ExitStack

import psycopg
import pytest

from support import processes
from support.passwords import (
    DENIED,
    LOOK_UP,
    attempt,
    libpq,
    look_up_cluster,
    md5_digest,
    new_role,
    reload,
    set_role,
    start,
    verifier,
)
from support.routes import ANY_READ
from support.servers import (
    BACKEND_PID,
    backends,
    catch_up,
    sql,
    terminate,
    unique_name,
    wait_until,
)

POOLED = {"pool_mode": "transaction", "num_init_children": 1}
SOURCES = ["plain", "md5", "verifier", "query", "query md5", "clear text", "relay"]


@pytest.fixture(scope="module")
def guarded():
    with look_up_cluster(1) as cluster:
        yield cluster


class Setup:
    """A user whose password is "old", and a proxy that knows of it by one source."""

    def __init__(self, cluster, make_proxy, stack, source, nodes=None, **settings):
        self.cluster, self.source, self._stack = cluster, source, stack
        self.user = unique_name("user")
        self.database = "by_md5" if "md5" in source else "by_scram"
        stored = self.hashed("old")
        set_role(cluster, self.user, stored)
        if "query" in source:
            settings |= LOOK_UP
        settings["allow_clear_text_frontend_auth"] = source == "clear text"
        nodes = nodes or [cluster.primary]
        self.proxy = start(make_proxy, nodes, self.entry("old", stored), **{**POOLED, **settings})

    def hashed(self, password):
        return md5_digest(password, self.user) if "md5" in self.source else verifier(password)

    def entry(self, password, stored):
        secret = {"plain": password, "md5": stored, "verifier": stored}.get(self.source)
        return {self.user: secret} if secret else {}

    def tell_proxy(self, password, stored):
        entry = self.entry(password, stored)
        self.proxy.write_file("pool_passwd", "".join(f"{u}:{s}\n" for u, s in entry.items()))
        reload(self.proxy)

    def login(self, password="old"):
        return self._stack.enter_context(libpq(self.proxy, self.database, self.user, password))

    def attempt(self, password):
        return attempt(self.proxy, self.database, self.user, password)

    def refusals(self):
        return self.proxy.log().count("cannot grow")


@pytest.fixture
def make_setup(guarded, make_proxy):
    with ExitStack() as stack:
        yield lambda *args, **settings: Setup(guarded, make_proxy, stack, *args, **settings)


def value(connection, text):
    return connection.execute(text).fetchone()[0]


def start_query(connection, text):
    connection.pgconn.send_query(text.encode())


def finish_query(connection):
    result = connection.pgconn.get_result()
    assert connection.pgconn.get_result() is None
    assert not result.error_message
    return result.get_value(0, 0).decode()


@pytest.mark.parametrize("where", ["proxy", "server"])
@pytest.mark.parametrize("source", SOURCES)
def test_open_sessions_share_what_the_pool_has(guarded, make_setup, source, where):
    setup = make_setup(source, login_check_interval="10min" if where == "proxy" else 0)
    first, second = setup.login(), setup.login()
    stored = setup.hashed("new")
    change = f"ALTER ROLE {setup.user} PASSWORD '{stored}'"
    if where == "proxy":
        first.execute(change)
    else:
        sql(guarded.primary, change)
    assert setup.attempt("old") != "ok"

    first.execute("BEGIN")
    pid = value(first, BACKEND_PID)
    start_query(second, BACKEND_PID)
    if source != "relay":  # There each client has its own connection.
        wait_until(setup.refusals, "a second connection to be refused")
    first.execute("COMMIT")
    assert (int(finish_query(second)) == pid) == (source != "relay")

    setup.tell_proxy("new", stored)
    assert setup.attempt("new") == "ok"
    assert DENIED in setup.attempt("old")
    first.execute("BEGIN")
    assert value(first, BACKEND_PID) != value(second, BACKEND_PID)
    first.execute("COMMIT")


@pytest.mark.parametrize("source", SOURCES)
def test_the_same_password_again(make_setup, source):
    setup = make_setup(source)
    client = setup.login()
    pid = value(client, BACKEND_PID)
    client.execute(f"ALTER ROLE {setup.user} PASSWORD '{setup.hashed('old')}'")
    client.execute(f"ALTER ROLE {setup.user} SET work_mem = 99")
    assert value(client, BACKEND_PID) == pid


def test_a_session_gets_a_connection_from_another_child(make_setup):
    setup = make_setup("query", num_init_children=8, clients_per_child=1, pool_size=5)
    first, second = setup.login(), setup.login()
    assert len(processes.children(setup.proxy)) > 1
    first.execute(f"ALTER ROLE {setup.user} PASSWORD 'new'")
    pid = value(first, BACKEND_PID)
    terminate(setup.cluster.primary, f"usename = '{setup.user}' AND pid <> {pid}")
    first.execute("BEGIN")
    start_query(second, BACKEND_PID)
    wait_until(setup.refusals, "a second connection to be refused")
    first.execute("COMMIT")
    assert int(finish_query(second)) == pid


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_standby_s_refusal_costs_no_read_and_no_other_user(guarded, make_setup, mode):
    standby = guarded.standbys[0]
    other = new_role(guarded, verifier("other"))
    setup = make_setup("query", guarded.servers, pool_mode=mode, backend_weight0=0)
    client = setup.login()
    sql(guarded.primary, f"ALTER ROLE {setup.user} PASSWORD 'new'")
    catch_up(guarded)
    with libpq(setup.proxy, "by_scram", other, "other") as bystander:
        wait_until(lambda: value(bystander, ANY_READ) == standby.port)
        for _ in range(5):
            assert value(client, ANY_READ) == guarded.primary.port
            assert value(bystander, ANY_READ) == standby.port


def test_the_errors_when_no_connection_is_to_be_had(guarded, make_setup):
    setup = make_setup("query")
    first, second = setup.login(), setup.login()
    first.execute(f"ALTER ROLE {setup.user} PASSWORD 'new'")
    first.execute("BEGIN")
    pid = value(first, BACKEND_PID)
    reload(setup.proxy, query_wait_timeout="300ms")
    with pytest.raises(psycopg.errors.TooManyConnections, match="a new one was refused"):
        second.execute(BACKEND_PID)
    first.execute("COMMIT")
    reload(setup.proxy, query_wait_timeout="20s")
    terminate(guarded.primary, f"pid = {pid}")
    assert not backends(guarded.primary, setup.database, f"usename = '{setup.user}'")
    with pytest.raises(psycopg.errors.InvalidPassword):
        second.execute(BACKEND_PID)
    assert setup.attempt("new") == "ok"
    assert value(second, "SELECT session_user::text") == setup.user
