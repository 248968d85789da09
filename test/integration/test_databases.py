"""The databases list: where a client's name leads, and moving a database under its clients."""

import re
import threading

import pytest

from pgproxy_setup import Cluster
from support import wire
from support.admin import ask, wait_for_state
from support.clusters import front, repoint
from support.faults import STANDBY_READS, Load, written_on
from support.passwords import DENIED, attempt, knowing, libpq, reload, set_role, verifier
from support.processes import pgproxy
from support.routes import ANY_READ, PORT, known, ports, reaches
from support.servers import (
    SERVER_SETTINGS,
    backends,
    catch_up,
    create_database,
    fatal_sqlstate,
    paused_replay,
    run_tool,
    sql,
    try_login,
    unique_name,
    wait_until,
)

MODES = pytest.mark.parametrize("mode", ["session", "transaction"])
WHO = "SELECT current_database(), session_user"
HBA = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"


@pytest.fixture(scope="module")
def other():
    """One server, which wants a password of all but the superuser."""
    with Cluster(0, SERVER_SETTINGS) as cluster:
        cluster.primary.write_file("data/pg_hba.conf", HBA)
        cluster.primary.restart()
        set_role(cluster, "owner", verifier("owner's"))
        yield cluster


@pytest.fixture
def listing(make_proxy, cluster, other):
    """listing(databases, **settings): the shared servers are the default cluster, beside "b"."""

    def make(databases, **settings):
        nodes = [*(("default", server) for server in cluster.servers), ("b", other.primary)]
        return front(make_proxy, nodes, databases, **settings)

    return make


def test_names_and_patterns(listing, connect, database, primary, other):
    long = "n" * 63
    proxy = listing(
        [
            {"pattern": ["tenant_[0-9]+", "template1"], "cluster": "b", "dbname": "postgres"},
            {"pattern": "tenant_.*", "dbname": "template1"},
            {"name": "tenant_7", "dbname": database},
            {"name": 'Odd "name"', "cluster": "b", "dbname": "template1"},
            {"name": long, "cluster": "b", "dbname": "postgres"},
            {"name": "gone", "dbname": "no such"},
        ]
    )
    expected = {
        "tenant_1": (other.primary, "postgres"),
        "tenant_x": (primary, "template1"),
        "tenant_7": (primary, database),
        'Odd "name"': (other.primary, "template1"),
        long + "cut": (other.primary, "postgres"),
        database: (primary, database),
    }
    for name, (server, real) in expected.items():
        client = connect(proxy, name)
        assert (written_on(client), client.query(WHO)) == (server.port, [(real, "postgres")])
    assert {row["database"] for row in ask(proxy, "clients")} == {name[:63] for name in expected}
    assert try_login(proxy, "gone") == "3D000"
    rows = {row["name"]: (row["cluster"], row["clients"]) for row in ask(proxy, "databases")}
    assert rows["tenant_7"] == rows["tenant_.*"] == ("default", 1)
    # A connection of the client's own gets the real name too.
    own = connect(proxy, "tenant_7", options="-c seed=0.5")
    assert own.query(WHO) == [(database, "postgres")]
    stream = connect(proxy, "tenant_7", replication="database")
    assert stream.query("IDENTIFY_SYSTEM")[0][3] == database


def test_rules_and_pool_hba_see_the_clients_name(listing, connect, database, standby):
    hba = "host closed all 127.0.0.1/32 reject\nhost all all 127.0.0.1/32 trust\n"
    proxy = listing(
        [{"pattern": "closed|reports", "dbname": database}],
        rules=[{"match": {"database": "reports"}, "target": "standby"}],
        files={"pool_hba.conf": hba},
        enable_pool_hba=True,
        statement_level_load_balance=True,
        backend_weight0=1_000_000,
    )
    assert try_login(proxy, "closed") == "28000"
    reaches(connect(proxy, "reports"), standby, ANY_READ)
    assert standby.port not in ports(connect(proxy, database), ANY_READ)


@MODES
def test_settings_are_defaults(listing, connect, database, mode):
    settings = {"TimeZone": "Asia/Tokyo", "search_path": "it's, public", "app.tenant": "7"}
    proxy = listing(
        [
            {"name": "tokyo", "dbname": database, "settings": settings},
            {"name": "wrong", "dbname": database, "settings": {"work_mem": "much"}},
        ],
        pool_mode=mode,
    )
    client = connect(proxy, "tokyo")
    assert client.parameters["TimeZone"] == "Asia/Tokyo"
    client.query("SET app.tenant = 8; SET timezone = 'UTC'")
    client.query("DISCARD ALL")
    assert {name: client.value(f"SHOW {name}") for name in settings} == settings
    for own in {"timezone": "Europe/Oslo"}, {"options": "-c TIMEZONE=Europe/Oslo"}:
        assert connect(proxy, "tokyo", **own).value("SHOW timezone") == "Europe/Oslo"
    assert connect(proxy, database).value("SHOW timezone") == "UTC"
    assert try_login(proxy, "wrong") == "22023"
    with pytest.raises(wire.ServerError, match="too long"):
        connect(proxy, "tokyo", application_name="x" * 9930)


def test_pool_mode_and_size(listing, connect, database):
    entry = {"name": "small", "dbname": database, "pool_mode": "transaction", "pool_size": 1}
    proxy = listing([entry], load_balance_mode=False)
    first, second, plain = connect(proxy, "small"), connect(proxy, "small"), connect(proxy)
    modes = {row["database"]: row["mode"] for row in ask(proxy, "clients")}
    assert modes == {"small": "transaction", database: "session"}
    first.query("BEGIN; SELECT pg_current_xact_id()")
    reload(proxy, query_wait_timeout="200ms")
    assert second.error("SELECT 1") == "53300"
    reload(proxy, query_wait_timeout=None)
    assert plain.value("SELECT 1") == "1"


@MODES
def test_read_only_shares_read_your_writes(listing, connect, make_database, cluster, mode):
    database = make_database("CREATE TABLE t AS SELECT 0 AS n")
    primary, standby = cluster.servers
    proxy = listing(
        [{"name": "rw", "dbname": database}, {"name": "ro", "dbname": database, "read_only": True}],
        pool_mode=mode,
        backend_weight0=1_000_000,
    )
    writer = connect(proxy, "rw")
    reader = connect(proxy, "ro", default_transaction_read_only="off")
    reaches(reader, standby)
    assert ports(reader) == {standby.port}
    reader.query("RESET ALL")
    assert reader.error("UPDATE t SET n = 9") == "25006"
    with paused_replay(standby):
        writer.query("UPDATE t SET n = 1")
        assert reader.query("SELECT n, inet_server_port() FROM t") == [("1", str(primary.port))]
    reaches(reader, standby, PORT)
    with pytest.raises(wire.ServerError, match="no replication connections"):
        connect(proxy, "ro", replication="true")


@MODES
def test_a_forced_user(listing, connect, mode):
    forced = {"cluster": "b", "dbname": "postgres", "user": "owner"}
    proxy = listing(
        [{"name": "app", **forced}, {"name": "broken", **forced, "user": "stranger"}],
        files={"pool_passwd": f"owner:TEXTowner's\nstranger:TEXTx\nann:{verifier('hers')}\n"},
        pool_mode=mode,
        admin_users="owner",
    )
    for options in {}, {"options": "-c seed=0.5"}:
        with libpq(proxy, "app", "ann", "hers", **options) as connection:
            assert connection.execute("SELECT session_user::text").fetchone() == ("owner",)
    # The pool is warm, and neither that nor a server's trust of a name lets anyone in.
    for user, password in ("ann", "wrong"), ("ann", "owner's"), ("postgres", "x"), ("bob", "x"):
        assert DENIED in attempt(proxy, "app", user, password)
    assert "could not log in as the forced user" in attempt(proxy, "broken", "ann", "hers")
    client = connect(proxy, "app", "ann", authenticate=knowing("hers"))
    assert client.query("SHOW POOL_DATABASES") == []
    assert {row["user"] for row in ask(proxy, "clients")} == {"ann"}
    # The right to end a session goes by the role that it has on the server.
    victim = connect(proxy, "app", "ann", authenticate=knowing("hers"))
    assert client.value(f"SELECT pg_terminate_backend({victim.pid})") == "t"
    assert fatal_sqlstate(victim) == "57P01"

    proxy.write_file("pool_hba.conf", "host app bob 127.0.0.1/32 trust\n")
    proxy.configure({"enable_pool_hba": True})
    repoint(proxy, [{"name": "app", **forced}])
    wait_until(lambda: try_login(proxy, "app", "bob") is None, "a trusted login")
    assert connect(proxy, "app", "bob").query(WHO) == [("postgres", "owner")]
    repoint(proxy, [{"name": "app", **forced, "user": "postgres"}])
    assert fatal_sqlstate(client) == "57P01"


def test_a_trusted_name_gives_no_rights(listing, connect, other):
    """The server would want boss's password, but under a forced user it is never asked."""
    set_role(other, "boss", verifier("boss's"))
    real = {"cluster": "b", "dbname": "postgres"}
    proxy = listing(
        [{"name": "open", **real, "user": "owner"}, {"name": "private", **real}],
        files={
            "pool_passwd": "owner:TEXTowner's\nboss:TEXTboss's\n",
            "pool_hba.conf": f"host open all 127.0.0.1/32 trust\n{HBA}",
        },
        enable_pool_hba=True,
        admin_users="boss",
        pool_mode="transaction",
    )
    boss = connect(proxy, "private", "boss", authenticate=knowing("boss's"))
    boss.query("SELECT 'secret'")
    pretender = connect(proxy, "open", "boss")
    assert pretender.query("SHOW POOL_CLIENTS") == pretender.query("SHOW POOL_DATABASES") == []
    assert {row["database"] for row in boss.records("SHOW POOL_CLIENTS")} == {"open", "private"}
    assert {row["database"] for row in pretender.records("SHOW POOL_POOLS")} <= {"open", ""}


SHOP = f"""
    {Load.TABLE};
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TABLE orders (id serial, mood mood) PARTITION BY LIST (mood);
    CREATE TABLE glad_orders PARTITION OF orders DEFAULT;
    CREATE TABLE audit (id int);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO public.audit VALUES (new.id); RETURN new; END';
    CREATE TRIGGER note AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION note();
"""


@pytest.fixture
def shop(listing, make_database, primary, other):
    """shop(**settings): a proxy, and a function that copies "shop" to the other cluster."""
    old, new = make_database(SHOP), unique_name("moved")
    create_database(other.primary, new)

    def make(**settings):
        proxy = listing([{"name": "shop", "dbname": old}], **settings)

        def copy_and_repoint():
            dump = run_tool("pg_dump", primary.dsn(old)).stdout
            run_tool("psql", "-Xq", "-vON_ERROR_STOP=1", other.primary.dsn(new), input=dump)
            repoint(proxy, [{"name": "shop", "cluster": "b", "dbname": new}])

        proxy.old, proxy.new = old, new
        return proxy, copy_and_repoint

    return make


class Transactions(Load):
    """Each write is a transaction that reads first. Its numbers are negative."""

    def _write(self, client):
        number = -1 - next(self._numbers)
        client.query("BEGIN")
        client.query("SELECT n FROM still")
        client.extended("INSERT INTO log VALUES ($1)", str(number))
        client.query("COMMIT")
        self.acknowledged[number] = 0


@MODES
def test_a_move_under_a_pause(shop, connect, primary, other, mode):
    proxy, copy_and_repoint = shop(pool_mode=mode, read_batching=True, auto_prepare=True)
    client, bystander = connect(proxy, "shop", timezone="Asia/Tokyo"), connect(proxy, "postgres")
    insert = "INSERT INTO orders (mood) VALUES ($1) RETURNING id, mood"
    run_insert = wire.bind(["glad"], "add"), wire.execute(), wire.sync()
    client.query("SET work_mem = '7MB'")
    client.query("PREPARE moods (mood) AS SELECT count(*) FROM orders WHERE mood = $1")
    wire.check(
        client.exchange(wire.parse(insert, "add"), wire.describe_statement("add"), wire.sync())
    )
    assert wire.rows(client.exchange(*run_insert)) == [("1", "glad")]
    known(client, "SELECT * FROM orders")

    with Load(proxy, database="shop") as plain, Transactions(proxy, 2, 0, "shop") as blocks:
        ask(proxy, "pause", "-D", "shop")
        client.send(*run_insert)
        wait_for_state(proxy, client, "paused")
        arriving = connect(proxy, "shop", login=False, application_name="arriving")
        arriving.send_startup()
        assert written_on(bystander) == primary.port
        before = sql(primary, "SELECT count(*) FROM log", proxy.old)
        copy_and_repoint()
        assert not client.readable()
        ask(proxy, "resume", "-D", "shop")
        for load in plain, blocks:
            load.wait_for_progress()

    assert wire.rows(wire.check(client.until_ready())) == [("2", "glad")]
    assert client.query("EXECUTE moods ('glad')") == [("2",)]
    assert client.query("SELECT current_setting('work_mem'), current_setting('timezone')") == [
        ("7MB", "Asia/Tokyo")
    ]
    arriving.read_greeting()
    assert written_on(client) == written_on(arriving) == other.primary.port
    assert plain.write_errors == plain.read_errors == blocks.write_errors == []
    stored = {int(n) for (n,) in sql(other.primary, "SELECT n FROM log", proxy.new)}
    assert {*plain.acknowledged, *blocks.acknowledged} == stored
    assert sql(primary, "SELECT count(*) FROM log", proxy.old) == before
    assert {row["cluster"] for row in ask(proxy, "clients") if row["database"] == "shop"} == {"b"}


@MODES
def test_what_cannot_move_at_once(shop, connect, primary, other, mode):
    proxy, copy_and_repoint = shop(pool_mode=mode)
    listening, inside = connect(proxy, "shop"), connect(proxy, "shop")
    dedicated = connect(proxy, "shop", options="-c seed=0.5")
    listening.query("LISTEN news")
    inside.query("BEGIN; INSERT INTO log VALUES (1)")
    copy_and_repoint()
    assert fatal_sqlstate(listening) == fatal_sqlstate(dedicated) == "57P01"
    # A transaction is never split, and the one behind it in the pipeline starts in the new place.
    port = wire.query("SELECT inet_server_port(), pg_current_xact_id()")
    replies = inside.exchange(port, wire.query("COMMIT"), port, ready=3)
    assert [int(row[0]) for row in wire.rows(replies)] == [primary.port, other.primary.port]
    assert sql(primary, "SELECT n FROM log", proxy.old) == [("1",)]


def test_a_process_id_follows_its_client(listing, connect, make_database, primary):
    old, new = make_database(), make_database()
    proxy = listing([{"name": "shop", "dbname": old}], pool_mode="session")
    client = connect(proxy, "shop")
    repoint(proxy, [{"name": "shop", "dbname": new}])
    wait_until(lambda: client.value("SELECT current_database()") == new)
    wait_until(lambda: client.pid not in backends(primary, old), "its first backend to be closed")
    assert connect(proxy, new).value(f"SELECT pg_terminate_backend({client.pid})") == "t"
    assert fatal_sqlstate(client) == "57P01"


def test_a_move_keeps_passwords(make_proxy, connect, other):
    """The new database's first connection is opened for a client that logged in to the old one."""
    proxy = front(
        make_proxy,
        [("b", other.primary)],
        [{"name": "shop", "cluster": "b", "dbname": "postgres"}],
        pool_mode="transaction",
        auth_user="postgres",
        auth_query="SELECT rolpassword FROM pg_authid WHERE rolname = $1",
    )
    client = connect(proxy, "shop", "owner", authenticate=knowing("owner's"))
    assert client.query(WHO) == [("postgres", "owner")]
    ask(proxy, "pause", "-D", "shop")
    arriving = []
    login = threading.Thread(
        target=lambda: arriving.append(
            connect(proxy, "shop", "owner", authenticate=knowing("owner's"), timezone="UTC")
        )
    )
    login.start()
    repoint(proxy, [{"name": "shop", "cluster": "b", "dbname": "template1"}])
    ask(proxy, "resume")
    login.join()
    assert client.query(WHO) == arriving[0].query(WHO) == [("template1", "owner")]
    repoint(proxy, [])
    assert fatal_sqlstate(client) == "57P01"
    assert try_login(proxy, "shop") == "3D000"


def test_a_moved_database_is_not_read_on_a_standby_that_lacks_it(
    listing, connect, make_database, cluster
):
    old, new = (make_database("CREATE TABLE t (n int)") for _ in range(2))
    primary, standby = cluster.servers
    proxy = listing([{"name": "shop", "dbname": old}], pool_mode="transaction", **STANDBY_READS)
    sql(primary, "INSERT INTO t VALUES (0)", new)
    catch_up(cluster)
    reaches(connect(proxy, new), standby)
    ask(proxy, "pause", "-D", "shop")
    repoint(proxy, [{"name": "shop", "dbname": new}])
    with paused_replay(standby):
        sql(primary, "UPDATE t SET n = 1", new)
        ask(proxy, "resume")
        assert connect(proxy, "shop").query("SELECT n FROM t") == [("1",)]


def test_reconnect_takes_the_clients_name(listing, connect):
    proxy = listing(
        [{"name": "shop", "cluster": "b", "dbname": "postgres"}], pool_mode="transaction"
    )
    clients = connect(proxy, "shop"), connect(proxy, "postgres")
    backend = "SELECT pid, pg_current_xact_id() FROM pg_stat_get_activity(pg_backend_pid())"
    for client in clients:
        known(client, backend)
    before = [client.query(backend)[0][0] for client in clients]
    ask(proxy, "reconnect", "-D", "shop")
    after = [client.query(backend)[0][0] for client in clients]
    assert after[0] != before[0] and after[1] == before[1]


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        ("{shop: {}}", "must be a list"),
        ("[shop]", "must be a mapping"),
        ("[{dbname: x}]", "either a name or a pattern"),
        ("[{name: x, pattern: y}]", "either a name or a pattern"),
        ("[{name: '*'}]", "write pattern: '.*'"),
        ("[{pattern: '['}]", "not a regular expression"),
        ("[{name: x}, {name: y}, {name: x}]", '"x" is already on line 1'),
        ("[{name: x, cluster: defualt}]", 'the nearest is "default"'),
        ("[{name: x, db_name: y}]", 'the nearest is "dbname"'),
        ("[{name: x, user: ''}]", "user needs from 1 to 63 bytes"),
        ("[{name: x, settings: [a]}]", "settings must be a mapping"),
        ("[{name: x, settings: {user: root}}]", "not the name of a server's setting"),
        ("[{name: x, settings: {a: 1, A: 2}}]", "appears twice"),
        (f"[{{name: x, settings: {{a: {'x' * 5000}}}}}]", "at most 4096 bytes"),
        ("[{name: x, read_only: maybe}]", "true or false"),
        ("[{name: x, pool_size: -1}]", "invalid pool_size"),
    ],
    ids=lambda text: text[:24],
)
def test_bad_entries(tmp_path, entries, complaint):
    (tmp_path / "pgproxy.conf").write_text("backend_hostname0 = 127.0.0.1\nrules_file = r.yaml\n")
    (tmp_path / "r.yaml").write_text(f"databases: {entries}\n")
    done = pgproxy("--check", "-f", tmp_path / "pgproxy.conf")
    assert done.returncode != 0 and re.search(rf"r\.yaml:1.*{re.escape(complaint)}", done.stderr)
