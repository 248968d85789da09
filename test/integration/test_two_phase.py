"""Two-phase commit: transaction managers, and a ledger that ends up agreeing with the server."""

import json
import os
import re
import signal
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from pgproxy_setup import Cluster
from support import admin, faults, routes, servers, wire
from support.processes import children, titles
from support.servers import sql, wait_until

MODES = ["session", "transaction"]
STATES = ["preparing", "prepared", "finishing", "in doubt", "missing after failover"]
APPLICATION = "manager"

# A session that turns synchronous_commit on waits, with its work done, until it is cancelled.
HOLDING = {"synchronous_commit": "local", "synchronous_standby_names": "nobody"}
# A row in "gated" holds PREPARE TRANSACTION up, with nothing done, while lock 1 is taken.
SCHEMA = """
CREATE TABLE t (s text);
CREATE TABLE gated ();
CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
CREATE CONSTRAINT TRIGGER gate AFTER INSERT ON gated INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION gate();
"""


@pytest.fixture(scope="module")
def own_cluster():
    with Cluster(1, {**servers.SERVER_SETTINGS, **HOLDING}) as cluster:
        sql(cluster.primary, SCHEMA)
        yield cluster


@pytest.fixture
def server(own_cluster):
    """A primary that no other test's proxy has left transactions on."""
    own_cluster.catch_up()
    yield own_cluster.primary
    for gid in on_server(own_cluster.primary):
        sql(own_cluster.primary, f"ROLLBACK PREPARED $gid${gid}$gid$")
    sql(own_cluster.primary, "DELETE FROM t")


@pytest.fixture
def start(make_proxy, own_cluster, server):
    """As make_proxy, but with no periodic work unless it is asked for."""

    def make(nodes=own_cluster.servers, **settings):
        return make_proxy(nodes, **{"state_checkpoint_period": 0, **settings})

    return make


def on_server(server):
    return {gid for (gid,) in sql(server, "SELECT gid FROM pg_prepared_xacts")}


def ledger(proxy):
    with servers.observer(proxy) as client:
        return client.records("SHOW POOL_PREPARED_XACTS")


def states(proxy):
    return sorted((row["gid"], row["state"]) for row in ledger(proxy))


def wait_for_states(proxy, expected):
    wait_until(lambda: states(proxy) == sorted(expected.items()), f"the ledger to be {expected}")


def applications(proxy):
    return {row["gid"]: row["application"] or "" for row in ledger(proxy)}


def counters(proxy):
    return {row["event"]: row["count"] for row in admin.ask(proxy, "prepared_xact_stats")}


def state_files(directory):
    return sorted(directory.glob("pgproxy-*.ledger"))


def on_disk(path):
    """The state and texts of each record, read as doc/two-phase.md describes them."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return {}
    magic, version, count = struct.unpack_from("!8sII", data)
    assert (magic, version) == (b"PGPXLEDG", 1)
    records, rest = {}, data[16:]
    for _ in range(count):
        state = STATES[rest[0]]
        gid, *texts, rest = rest[26:].split(b"\0", 5)
        records[gid.decode()] = (state, *(text.decode() for text in texts))
    assert len(rest) == 8
    return records


def saved(proxy):
    return {k: v[0] for path in state_files(proxy.directory) for k, v in on_disk(path).items()}


def prepare(client, gid):
    client.query(f"BEGIN; INSERT INTO t VALUES ('{gid}')")
    client.query(f"PREPARE TRANSACTION '{gid}'")


def waiters(server, event):
    return servers.backends(server, "postgres", f"wait_event = '{event}'")


@pytest.mark.parametrize("mode", MODES)
def test_psycopg(start, server, mode):
    proxy = start(pool_mode=mode)
    dsn = f"{proxy.dsn()} application_name={APPLICATION}"
    with closing(psycopg.connect(dsn)) as first, closing(psycopg.connect(dsn)) as second:
        for name, finish in (("committed", first.tpc_commit), ("undone", first.tpc_rollback)):
            first.tpc_begin(first.xid(1, name, "branch"))
            first.execute("INSERT INTO t VALUES (%s)", [name])
            first.tpc_prepare()
            assert [state for _, state in states(proxy)] == ["prepared"]
            finish()
            assert states(proxy) == []

        first.tpc_begin(first.xid(1, "recovered", "branch"))
        first.execute("INSERT INTO t VALUES ('recovered')")
        first.tpc_prepare()
        (row,) = ledger(proxy)
        assert {row["gid"]} == on_server(server)
        assert (row["database"], row["user"], row["application"], row["node_id"]) == (
            *("postgres", "postgres", APPLICATION, "0"),
        )
        assert row["address"].startswith("127.0.0.1")
        first.close()

        (xid,) = second.tpc_recover()
        assert xid.gtrid == "recovered"
        second.tpc_commit(xid)
        assert sorted(second.execute("SELECT s FROM t")) == [("committed",), ("recovered",)]
    assert states(proxy) == []
    assert not state_files(proxy.directory)


def test_prepare_frees_the_connection(start, connect):
    proxy = start(pool_mode="transaction", pool_size=1, query_wait_timeout="2s")
    clients = [connect(proxy) for _ in range(4)]
    for i, client in enumerate(clients):
        prepare(client, i)
    for i, client in enumerate(reversed(clients)):
        client.query(f"COMMIT PREPARED '{i}'")
    assert clients[0].value("SELECT count(*) FROM t") == "4"


@pytest.mark.parametrize("mode", MODES)
def test_recovery_scans_and_commits_are_seen(start, connect, own_cluster, mode):
    standby = own_cluster.standbys[0]
    proxy = start(pool_mode=mode, backend_weight0=0)
    writer, finisher, reader = connect(proxy), connect(proxy), connect(proxy)
    read = "SELECT count(*), inet_server_port() FROM t"
    prepare(writer, "g")
    wait_until(lambda: reader.query(read) == [("0", str(standby.port))])
    for _ in range(5):
        assert reader.query("SELECT gid FROM pg_prepared_xacts") == [("g",)]
        assert reader.extended("SELECT gid FROM pg_catalog.pg_prepared_xact()") == [("g",)]
    for begin in ("BEGIN", "BEGIN READ ONLY"):
        reader.query(begin)
        assert reader.query("SELECT gid FROM pg_prepared_xacts") == [("g",)]
        reader.query("COMMIT")
    with servers.paused_replay(standby):
        finisher.query("COMMIT PREPARED 'g'")
        assert [client.query(read)[0][0] for client in (finisher, reader, writer)] == ["1"] * 3


def test_ddl_counts_when_it_is_committed(start, connect, own_cluster, server):
    proxy = start(backend_weight0=0)
    writer, finisher = connect(proxy), connect(proxy)
    writer.query("CREATE FUNCTION f() RETURNS int STABLE LANGUAGE sql AS 'SELECT 1'")
    writer.query("BEGIN; ALTER FUNCTION f VOLATILE; PREPARE TRANSACTION 'ddl'")
    read = "SELECT inet_server_port() * f()"
    routes.reaches(finisher, own_cluster.standbys[0], read)
    finisher.query("COMMIT PREPARED 'ddl'")
    routes.reaches(finisher, own_cluster.standbys[0], "SELECT inet_server_port()")
    assert {finisher.value(read) for _ in range(10)} == {str(server.port)}


def test_ddl_in_a_function_that_was_not_yet_known_counts_too(start, connect, own_cluster, server):
    proxy = start(backend_weight0=0)
    writer, finisher = connect(proxy), connect(proxy)
    writer.query(
        "CREATE FUNCTION g() RETURNS int STABLE LANGUAGE sql AS 'SELECT 1';"
        "CREATE FUNCTION migrate() RETURNS void LANGUAGE sql AS 'ALTER FUNCTION g VOLATILE'"
    )
    for text in ("BEGIN", "SELECT migrate()", "PREPARE TRANSACTION 'ddl'"):
        writer.query(text)
    assert routes.settled(finisher, "SELECT g()")["reason"] == "balanced"
    finisher.query("COMMIT PREPARED 'ddl'")
    assert routes.settled(finisher, "SELECT g()")["reason"] == "volatile_function"


@pytest.mark.parametrize("begin", ["BEGIN", "BEGIN READ ONLY"])
def test_a_branch_that_only_reads(start, connect, own_cluster, begin):
    proxy = start(pool_mode="transaction", backend_weight0=0)
    client = connect(proxy)
    routes.reaches(client, own_cluster.standbys[0], "SELECT inet_server_port()")
    for text in (begin, "SELECT 1", "PREPARE TRANSACTION 'g'"):
        client.query(text)
    assert states(proxy) == [("g", "prepared")]


def test_a_snapshot_on_a_standby_can_be_prepared_at_the_second_try(start, connect, own_cluster):
    proxy = start(backend_weight0=0)
    client = connect(proxy)
    routes.reaches(client, own_cluster.standbys[0], "SELECT inet_server_port()")
    for error, expected in (("25006", []), (None, [("g", "prepared")])):
        client.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        client.query("SELECT 1")
        assert client.error("PREPARE TRANSACTION 'g'") == error
        client.query("ROLLBACK")
        assert states(proxy) == expected


def test_statements_that_fail_leave_the_ledger_as_it_was(start, connect):
    proxy = start(pool_mode="transaction")
    owner, other = connect(proxy, application_name=APPLICATION), connect(proxy)
    prepare(owner, "g")
    skipped = (wire.statement("SELECT 1/0"), wire.statement("COMMIT PREPARED 'g'"), wire.sync())
    for messages, errors in [
        ([wire.query("BEGIN; PREPARE TRANSACTION 'g'")], ["42710"]),
        ([wire.query("BEGIN; COMMIT PREPARED 'g'")], ["25001"]),
        ([wire.query("PREPARE TRANSACTION 'in a failed one'")], []),
        ([wire.query("PREPARE TRANSACTION 'in none'")], []),
        ([wire.query("SELECT 1/0; BEGIN; PREPARE TRANSACTION 'not reached'")], ["22012"]),
        ([wire.query(f"BEGIN; PREPARE TRANSACTION '{'x' * 200}'")], ["22023"]),
        ([wire.query("COMMIT PREPARED 'unknown'")], ["42704"]),
        (skipped, ["22012"]),
    ]:
        assert wire.sqlstates(other.exchange(*messages)) == errors
        assert states(proxy) == [("g", "prepared")]
    assert applications(proxy) == {"g": APPLICATION}
    assert counters(proxy)["doubted"] == 0


def test_identifiers_are_read_as_the_server_reads_them(start, connect, server):
    proxy = start()
    client = connect(proxy, DateStyle="German")
    literals = ["''", "'it''s \\'", "$x$a''$$$x$", "'a' -- '\n'b'", r"E'\t\101\u00e9\''"]
    literals += [r"U&'\+01F600'", f"'{'x' * 199}'"]
    client.query("".join(f"BEGIN; RESET ALL; PREPARE TRANSACTION {text};" for text in literals))
    shown = [gid.replace("\t", r"\x09") for gid in on_server(server)]
    assert states(proxy) == sorted((gid, "prepared") for gid in shown)
    assert len(on_server(server)) == len(literals)
    units = [wire.statement(f"ROLLBACK PREPARED {text}") + wire.sync() for text in literals]
    wire.check(client.exchange(*units, ready=len(units)))
    assert states(proxy) == []


class Stalled:
    """A client at each step of a two-phase commit, each named for its transaction."""

    STATES = {
        "gated": "preparing",
        "written": "preparing",
        "prepared": "prepared",
        "committing": "finishing",
        "undoing": "finishing",
    }

    def __init__(self, proxy, server, connect):
        self.server = server
        self.gatekeeper = connect(server, application_name=servers.OBSERVER)
        self.gatekeeper.query("SELECT pg_advisory_lock(1)")
        self.clients = {
            gid: connect(proxy, application_name=APPLICATION) for gid in ("open", *self.STATES)
        }
        for gid, client in self.clients.items():
            if gid in ("open", "gated", "written"):
                client.query(f"BEGIN; INSERT INTO t VALUES ('{gid}')")
            else:
                prepare(client, gid)
        self.clients["gated"].query("INSERT INTO gated DEFAULT VALUES")
        for gid, statement in [
            ("gated", "PREPARE TRANSACTION"),
            ("written", "PREPARE TRANSACTION"),
            ("committing", "COMMIT PREPARED"),
            ("undoing", "ROLLBACK PREPARED"),
        ]:
            self.clients[gid].query("SET synchronous_commit = on")
            self.clients[gid].send(wire.query(f"{statement} '{gid}'"))
        wait_until(lambda: waiters(server, "advisory") and len(waiters(server, "SyncRep")) == 3)
        assert set(states(proxy)) >= set(self.STATES.items())

    def check_that_nothing_was_cancelled(self, proxy):
        """A cancel would end the waits for the synchronous standby."""
        waiting = waiters(self.server, "advisory") | waiters(self.server, "SyncRep")
        assert len(waiting) == 4
        for pid in waiting:
            proxy.wait_for_log(f"backend {pid} of node 0 is not cancelled")
        assert sql(self.server, "SELECT s FROM t") == []

    def let_the_server_finish(self):
        self.gatekeeper.close()
        wait_until(lambda: len(waiters(self.server, "SyncRep")) == 4)
        for pid in waiters(self.server, "SyncRep"):
            sql(self.server, f"SELECT pg_cancel_backend({pid})")


def check_agreement(proxy, server, gids):
    wait_for_states(proxy, dict.fromkeys(gids, "prepared"))
    assert on_server(server) == set(gids)
    assert sql(server, "SELECT s FROM t") == [("committing",)]


SETUPS = pytest.mark.parametrize(("mode", "space"), [("session", "1MB"), ("transaction", 0)])


@SETUPS
@pytest.mark.parametrize("victim", ["backends", "children", "monitor and children", "primary"])
def test_a_death_at_each_step(start, connect, server, victim, mode, space):
    proxy = start(pool_mode=mode, max_state_file_space=space, log_min_messages="info")
    proxy.allow_deaths = True
    stalled = Stalled(proxy, server, connect)
    prepared = ["prepared", "written"]
    if victim == "backends":
        for pid in servers.backends(server, "postgres"):
            sql(server, f"SELECT pg_terminate_backend({pid})")
    elif victim == "primary":
        server.kill()
        server.start()
    else:
        pids = list(children(proxy).values())
        for pid in pids + ([titles(proxy)["monitor"]] if "monitor" in victim else []):
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not set(pids) & set(proxy.pids()))
        stalled.check_that_nothing_was_cancelled(proxy)
        stalled.let_the_server_finish()
        prepared.append("gated")
    check_agreement(proxy, server, prepared)
    assert set(applications(proxy).values()) == {APPLICATION}


@SETUPS
def test_clients_hang_up_at_each_step(start, connect, server, mode, space):
    """As on a direct connection, what they have sent runs to its end."""
    proxy = start(pool_mode=mode, max_state_file_space=space)
    stalled = Stalled(proxy, server, connect)
    for client in stalled.clients.values():
        client.drop()
    stalled.let_the_server_finish()
    check_agreement(proxy, server, ["prepared", "written", "gated"])
    assert set(applications(proxy).values()) == {APPLICATION}


@pytest.mark.parametrize(
    "settings", [{"max_state_file_space": 0}, {"state_checkpoint_period": "50ms"}, {}], ids=str
)
def test_the_proxy_dies_at_each_step(start, connect, server, settings):
    proxy = start(**settings)
    stalled = Stalled(proxy, server, connect)
    wait_until(lambda: saved(proxy) == (Stalled.STATES if settings else {}))
    proxy.freeze()  # or the others have time to see the supervisor die, and stop cleanly
    proxy.kill()
    proxy.start()
    if settings:
        waiting = dict.fromkeys(("gated", "committing", "undoing"), "in doubt")
        wait_for_states(proxy, {"prepared": "prepared", "written": "prepared", **waiting})
    else:
        proxy.reload({"state_checkpoint_period": "50ms"})
    stalled.let_the_server_finish()
    check_agreement(proxy, server, ["prepared", "written", "gated"])
    assert set(applications(proxy).values()) == {APPLICATION if settings else ""}


def test_a_clean_stop_at_each_step(start, connect, server):
    proxy = start(log_min_messages="info")
    stalled = Stalled(proxy, server, connect)
    assert not state_files(proxy.directory)
    assert proxy.stop() == 0
    (path,) = state_files(proxy.directory)
    assert path.stat().st_mode & 0o777 == 0o600
    origin = ("postgres", "postgres", "127.0.0.1", APPLICATION)
    assert on_disk(path)["prepared"] == ("prepared", *origin)
    stalled.check_that_nothing_was_cancelled(proxy)
    proxy.start()
    stalled.let_the_server_finish()
    check_agreement(proxy, server, ["prepared", "written", "gated"])
    assert set(applications(proxy).values()) == {APPLICATION}


@pytest.mark.parametrize("replicated", [True, False], ids=["replicated", "not replicated"])
def test_a_failover_at_each_step(make_cluster, make_proxy, connect, replicated):
    cluster = make_cluster(**HOLDING)
    old, new = cluster.servers
    sql(old, SCHEMA)
    proxy = make_proxy(cluster.servers, state_checkpoint_period=0, **faults.QUICK_CHECKS)
    prepare(connect(proxy), "early")
    cluster.catch_up()
    if not replicated:
        new.stop()
    Stalled(proxy, old, connect)
    cluster.catch_up()
    old.kill()
    if not replicated:
        new.start()
    cluster.promote(new)
    if replicated:
        # Nobody saw the commit succeed, and the new primary cannot say that it did.
        kept = dict.fromkeys(("early", "prepared", "written"), "prepared")
        wait_for_states(proxy, {**kept, "committing": "missing after failover"})
        assert on_server(new) == set(kept)
        proxy.wait_for_log("its COMMIT PREPARED was lost, so it may have committed")
        return

    missing = dict.fromkeys(("prepared", "committing"), "missing after failover")
    wait_for_states(proxy, {"early": "prepared", **missing})
    proxy.wait_for_log("transaction 'prepared' is missing after a failover")
    proxy.stop()
    proxy.start()
    client = connect(proxy)
    client.query("COMMIT PREPARED 'early'")
    assert client.error("COMMIT PREPARED 'prepared'") == "42704"
    assert client.error("ROLLBACK PREPARED 'committing'") == "42704"
    assert states(proxy) == [("prepared", "missing after failover")]


def test_work_behind_the_proxys_back_is_noticed(start, connect, server):
    sql(server, "CREATE ROLE watcher LOGIN")
    proxy = start(
        state_checkpoint_period="50ms", sr_check_user="watcher", health_check_user="watcher"
    )
    prepare(connect(proxy), "inside")
    wait_until(lambda: saved(proxy) == {"inside": "prepared"})
    sql(server, "BEGIN; PREPARE TRANSACTION 'outside'")
    sql(server, "COMMIT PREPARED 'inside'")
    wait_for_states(proxy, {"outside": "prepared"})
    assert ledger(proxy)[0]["user"] == "postgres"
    connect(proxy).query("ROLLBACK PREPARED 'outside'")
    wait_until(lambda: not state_files(proxy.directory))
    assert states(proxy) == []


@pytest.mark.parametrize("space", ["1MB", "2kB"])
def test_reconciling_under_load_loses_and_invents_nothing(start, connect, space):
    proxy = start(
        pool_mode="transaction", max_state_file_space=space, state_checkpoint_period="5ms"
    )

    def work(number):
        client = connect(proxy, application_name=APPLICATION)
        for _ in range(150):
            prepare(client, number)
            rows = client.records("SHOW POOL_PREPARED_XACTS")
            assert [row["state"] for row in rows if row["gid"] == str(number)] == ["prepared"]
            assert {row["application"] for row in rows} == {APPLICATION}
            client.query(f"COMMIT PREPARED '{number}'")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    counted = counters(proxy)
    assert (counted["prepared"], counted["committed"]) == (900, 900)
    assert (counted["adopted"], counted["vanished"], counted["doubted"]) == (0, 0, 0)
    assert counted["reconciliations"] > 1
    assert (counted["spilled"] > 0) == (space == "2kB")
    assert states(proxy) == []
    wait_until(lambda: not state_files(proxy.directory))


def test_records_go_to_disk_only_when_the_space_is_full(start, connect):
    proxy = start(max_state_file_space="2kB")
    client = connect(proxy)
    for gid in range(3):
        prepare(client, gid)
    assert not state_files(proxy.directory)
    prepare(client, 3)
    wait_until(lambda: saved(proxy).get("3") == "prepared")
    client.query("COMMIT PREPARED '3'")
    wait_until(lambda: "3" not in saved(proxy))


def test_a_checkpoint_writes_only_what_has_changed(start, connect):
    proxy = start(state_checkpoint_period="10ms")

    def writes_after_some_periods():
        begun = counters(proxy)["reconciliations"]
        wait_until(lambda: counters(proxy)["reconciliations"] > begun + 5)
        return counters(proxy)["file_writes"]

    assert writes_after_some_periods() == 0
    prepare(connect(proxy), "g")
    wait_until(lambda: saved(proxy) == {"g": "prepared"})
    assert writes_after_some_periods() == writes_after_some_periods()


def test_every_front_end_shows_the_ledger(start, connect):
    proxy = admin.with_http(start, max_state_file_space="1kB")
    client = connect(proxy, application_name=APPLICATION)
    for gid in ("first", "second"):
        prepare(client, gid)
    address = f"127.0.0.1:{client.sock.getsockname()[1]}"
    expected = [("first", address, "memory"), ("second", address, "disk")]
    for rows in (ledger(proxy), admin.ask(proxy, "prepared_xacts")):
        assert [(row["gid"], row["address"], row["storage"]) for row in rows] == expected
    metrics = admin.metrics(proxy)
    assert metrics['prepared_xacts{state="prepared"}'] == 2
    assert metrics['prepared_xact_records{storage="disk"}'] == 1
    assert metrics['prepared_xact_events_total{event="prepared"}'] == 2
    status = json.loads(admin.fetch(proxy, "/status.json")[1])
    assert {"state": "prepared", "count": 2} in status["prepared_xact_states"]
    assert "Two-phase transactions" in admin.fetch(proxy, "/")[1]


def test_a_damaged_file_is_set_aside(start, connect):
    proxy = start()
    prepare(connect(proxy, application_name=APPLICATION), "g")
    proxy.stop()
    (path,) = state_files(proxy.directory)
    damaged = path.read_bytes().replace(b"manager", b"mangler")
    path.write_bytes(damaged)
    proxy.start()
    aside = proxy.wait_for_log('the state file "(.*)" is set aside: its checksum is wrong')[1]
    assert (proxy.directory / aside).read_bytes() == damaged
    wait_until(lambda: applications(proxy) == {"g": ""})


def test_a_work_dir_that_cannot_be_written_is_only_reported(start, connect, tmp_path):
    proxy = start(max_state_file_space=0, work_dir=tmp_path / "later")
    prepare(connect(proxy), "g")
    proxy.wait_for_log("could not write the state file")
    (tmp_path / "later").mkdir()
    wait_until(lambda: state_files(tmp_path / "later"))


def test_proxies_that_share_a_work_dir_share_no_file(start, connect, tmp_path):
    proxies = {name: start(work_dir=tmp_path) for name in ("one", "two")}
    for name, proxy in proxies.items():
        prepare(connect(proxy, application_name=name), name)
        proxy.stop()
    assert len(state_files(tmp_path)) == 2
    proxies["one"].start()
    wait_until(lambda: applications(proxies["one"]) == {"one": "one", "two": ""})


def test_the_warning_gives_sql_that_works(start, connect, server):
    proxy = start(prepared_xact_warn_age="100ms")
    client = connect(proxy, application_name=APPLICATION)
    client.query(f"BEGIN; PREPARE TRANSACTION $$it's; \\ \n é{'é' * 90}$$")
    warning = proxy.wait_for_log("WARNING.*has been prepared for.*")[0]
    assert f'from 127.0.0.1, application "{APPLICATION}"' in warning
    assert on_server(server)
    sql(server, re.search(r'database "postgres" either (COMMIT .*;) or ROLLBACK', warning)[1])
    assert not on_server(server)
