"""The proxy's SQL commands."""

import re

import pytest

from support import passwords, wire
from support.admin import ask, pgproxyctl, run
from support.servers import fatal_sqlstate, try_login, wait_until

PGPOOL_COLUMNS = {
    "nodes": "node_id hostname port status pg_status lb_weight role pg_role select_cnt "
    "load_balance_node replication_delay replication_state replication_sync_state "
    "last_status_change",
    "processes": "pool_pid start_time client_connection_count database username "
    "backend_connection_time pool_counter status",
    "pools": "pool_pid start_time client_connection_count pool_id backend_id database username "
    "backend_connection_time client_connection_time client_disconnection_time "
    "client_idle_duration majorversion minorversion pool_counter pool_backendpid pool_connected "
    "status load_balance_node client_host client_port statement",
    "status": "item value description",
    "version": "pool_version",
    "backend_stats": "node_id hostname port status role select_cnt insert_cnt update_cnt "
    "delete_cnt ddl_cnt other_cnt panic_cnt fatal_cnt error_cnt",
    "health_check_stats": "node_id hostname port status role last_status_change total_count "
    "success_count fail_count skip_count retry_count average_retry_count max_retry_count "
    "max_duration min_duration average_duration last_health_check last_successful_health_check "
    "last_skip_health_check last_failed_health_check",
}
OWN_VIEWS = "summary cluster usage clients pins routing_reasons counters latency children"


def test_views_in_both_protocols(proxy, connect):
    client = connect(proxy)
    for name in [*PGPOOL_COLUMNS, *OWN_VIEWS.split()]:
        records = client.records(f"SHOW POOL_{name.upper()}")
        if name in PGPOOL_COLUMNS:
            assert list(records[0]) == PGPOOL_COLUMNS[name].split()
        replies = client.exchange(
            wire.parse(f"show pool_{name}"),
            wire.bind(),
            wire.describe_portal(),
            wire.execute(),
            wire.sync(),
        )
        assert [column.name for column in replies[2].columns] == list(records[0])
        assert {len(row) for row in wire.rows(replies)} == {len(records[0])}
    assert client.error("SHOW POOL_NONSENSE") == "0A000"


def test_every_view_runs(proxy):
    listing = run([pgproxyctl(), "--help"]).stdout.partition("Commands:")[0]
    names = re.findall(r"^  ([a-z_]+)  ", listing, re.MULTILINE)
    assert len(names) > 20
    for name in names:
        ask(proxy, name)


def test_backend_stats(make_proxy, database, connect, primary):
    client = connect(make_proxy([primary]))
    client.query("CREATE TABLE t(i int)")
    for text, times in (("INSERT INTO t VALUES (1)", 3), ("UPDATE t SET i = 2", 2)):
        for _ in range(times):
            client.query(text)
    client.error("SELECT 1/0")
    (row,) = client.records("SHOW POOL_BACKEND_STATS")
    assert [int(value) for value in list(row.values())[5:]] == [1, 3, 2, 0, 1, 0, 0, 0, 1]


def test_only_admin_users_see_others(make_proxy, make_role, database, connect):
    user = make_role()
    proxy = make_proxy(admin_users="postgres", sr_check_password="hunter2")
    admin, plain = connect(proxy), connect(proxy, user=user)
    admin.query("SELECT 'private',\n1")
    for view in ("clients", "pools", "processes", "usage"):
        seen = plain.records(f"SHOW POOL_{view}")
        assert {row.get("user", row.get("username")) for row in seen} - {""} == {user}
        assert "private" not in str(seen)
    assert "hunter2" not in str(admin.query("SHOW POOL_STATUS") + admin.query("PGPOOL SHOW ALL"))
    plain.query("SELECT 'mine',\n1")
    assert "SELECT 'mine', 1" in [row["statement"] for row in admin.records("SHOW POOL_CLIENTS")]


def test_a_password_in_a_statement_is_not_shown_or_logged(make_proxy, make_role, connect):
    role = make_role()
    proxy = make_proxy(log_statement=True, log_per_node_statement=True)
    client = connect(proxy)
    client.query(f"ALTER ROLE {role} PASSWORD 'hunter2'")
    shown = ask(proxy, "clients") + ask(proxy, "proc_info")
    assert f"ALTER ROLE {role} PASSWORD" in str(shown)
    proxy.wait_for_log(f"reason: .* statement: ALTER ROLE {role} PASSWORD")
    assert "hunter2" not in str(shown) + proxy.log()


def test_a_long_cell_is_whole(make_proxy, connect):
    command = "x" + "é" * 3000
    proxy = make_proxy(failback_command=command)
    assert connect(proxy).value("PGPROXY SHOW failback_command") == command
    assert command in [row["value"] for row in ask(proxy, "pool_status")]


def test_prepared_xacts(make_proxy, make_role, database, connect):
    proxy = make_proxy(admin_users="postgres")
    client = connect(proxy, application_name="payments")
    client.query("BEGIN")
    client.query("PREPARE TRANSACTION 'order 7'")
    try:
        (row,) = client.records("SHOW POOL_PREPARED_XACTS")
        assert (row["gid"], row["state"], row["application"]) == ("order 7", "prepared", "payments")
        assert [row["database"] for row in ask(proxy, "prepared_xacts")] == [database]
        assert connect(proxy, user=make_role()).query("SHOW POOL_PREPARED_XACTS") == []
    finally:
        client.query("ROLLBACK PREPARED 'order 7'")


def test_admin_users_have_reserved_slots(make_proxy, make_role, connect):
    user = make_role()
    proxy = make_proxy(
        wait=False, admin_users="postgres", max_client_conn=3, reserved_connections=1
    )
    for _ in range(2):
        connect(proxy, user=user)
    assert try_login(proxy, user=user) == "53300"
    for _ in range(4):
        connect(proxy)
    assert try_login(proxy) == "53300"


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_admin_users_get_in_when_others_wait(make_proxy, database, connect, primary, mode):
    proxy = make_proxy(
        [primary], admin_users="postgres", pool_mode=mode, pool_size=1, login_check_interval=0
    )
    hog = connect(proxy)
    hog.query("BEGIN")
    admin = connect(proxy, timeout=5)
    assert len(admin.query("SHOW POOL_CLIENTS")) == 2
    admin.send(wire.query("SELECT 1"))
    wait_until(lambda: ask(proxy, "summary")["waiting"] == 1)
    hog.close()
    assert wire.rows(admin.until_ready()) == [("1",)]

    ask(proxy, "pause")
    assert connect(proxy, timeout=5).records("SHOW POOL_PAUSES")[0]["state"] == "paused"
    assert try_login(proxy, "no_such_database") == "3D000"


def test_admin_users_still_need_their_password(make_proxy):
    with passwords.guarded_cluster(0, passwords.SERVER_METHODS, []) as cluster:
        user = passwords.new_role(cluster, passwords.verifier("secret"))
        settings = {"admin_users": user, "pool_size": 1, "login_check_interval": 0}
        proxy = passwords.start(make_proxy, cluster.servers, {user: "secret"}, **settings)

        def log_in(password):
            answer = passwords.knowing(password)
            return wire.Client(proxy.port, "by_scram", user, authenticate=answer, timeout=5)

        with log_in("secret"):
            for step in ("summary", "pause"):
                ask(proxy, step)
                with log_in("secret") as admin:
                    assert len(admin.query("SHOW POOL_CLIENTS")) >= 2
                with pytest.raises(wire.ServerError, match="password authentication failed"):
                    log_in("wrong")


def test_pgpool_show(proxy, connect, standby):
    client = connect(proxy)
    assert client.records("PGPOOL SHOW port") == [{"port": str(proxy.port)}]
    assert client.extended("pgproxy show backend_port1") == [(str(standby.port),)]
    items = [row["item"] for row in client.records("PGPOOL SHOW backend_port")]
    assert items == ["backend_port0", "backend_port1"]
    assert {row[0][:8] for row in client.query("PGPOOL SHOW backend")} == {"backend_"}
    assert client.query("PGPOOL SHOW ALL") == client.query("SHOW POOL_STATUS")
    assert client.error("PGPOOL SHOW nonsense") == "42704"


def test_pgpool_set_and_reset(proxy, connect):
    client, other = connect(proxy), connect(proxy)

    def noticed(session):
        return "N" in wire.kinds(session.exchange(wire.query("SELECT 1")))

    replies = client.exchange(wire.query("PGPOOL SET notice_per_node_statement TO on"))
    assert replies[0].strings == ["SET"]
    assert noticed(client) and not noticed(other)
    assert client.value("PGPOOL SHOW notice_per_node_statement") == "on"
    client.query("PGPROXY RESET notice_per_node_statement")
    assert not noticed(client)

    client.extended("PGPROXY SET log_statement = on")
    client.query("SELECT 'loud'")
    client.query("PGPOOL RESET ALL")
    client.query("SELECT 'quiet'")
    assert client.error("PGPOOL SET log_statement = maybe") == "22023"
    assert client.error("PGPOOL SET port = 1") == "55P02"
    assert client.error("PGPOOL SET nonsense = 1") == "42704"

    client.query("PGPOOL SET client_idle_limit = '100ms'")
    assert fatal_sqlstate(client) == "57P05"
    proxy.wait_for_log("client_idle_limit")
    assert "loud" in proxy.log() and "quiet" not in proxy.log()
    assert other.value("SELECT 1") == "1"
