"""What the proxy has learnt about a session, and must still know after an upgrade."""

import os
import signal

import pytest

from support import passwords, wire
from support.caching import CACHE, warm
from support.routes import known
from support.servers import terminate, wait_until
from support.upgrades import roles, serving_pid, upgrade, wait_for_successor

SCHEMA = """
CREATE TABLE items AS SELECT 10 AS price;
CREATE TABLE log (n serial);
CREATE FUNCTION run(command text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE command; END';
CREATE FUNCTION prepare_work() RETURNS void LANGUAGE plpgsql AS 'BEGIN END';
"""
PRICE = "SELECT price FROM items"


@pytest.fixture
def database(make_database):
    return make_database(SCHEMA)


@pytest.fixture
def start(make_proxy, primary, database):
    def make(**settings):
        proxy = make_proxy([primary], **{"pool_mode": "transaction", **settings})
        proxy.wait_for_log("is ready")
        return proxy

    return make


def overlap(proxy):
    old = serving_pid(proxy)
    os.kill(old, signal.SIGUSR2)
    wait_for_successor(proxy, old)
    wait_until(lambda: "draining" in roles(proxy))


def bound(name):
    return wire.bind(name=name), wire.execute(), wire.sync()


def test_a_table_that_dynamic_sql_made_stays_out_of_the_result_cache(start, connect):
    proxy = start(pool_mode="session", **CACHE)
    client, other = connect(proxy), connect(proxy)
    client.extended("SELECT run($1)", "CREATE TEMP TABLE items AS SELECT 7 AS price")
    known(client, "SELECT run('')", PRICE)
    upgrade(proxy)
    assert wire.rows(warm(proxy, other, PRICE)) == [("10",)]
    assert client.value(PRICE) == "7"


def test_prepared_statements_are_shared_again(start, connect):
    proxy = start(**CACHE)
    client = connect(proxy)
    for name, text in (("price", PRICE), ("all", "SELECT * FROM items")):
        wire.check(client.exchange(wire.parse(text, name), *bound(name)))
    warm(proxy, client, *bound("price"))
    client.query("ALTER TABLE items ADD weight int")
    upgrade(proxy)
    assert wire.rows(warm(proxy, client, *bound("price"))) == [("10",)]

    later = connect(proxy)
    wire.check(later.exchange(wire.parse("SELECT * FROM items", "all"), *bound("all")))
    assert wire.rows(warm(proxy, later, *bound("all"))) == [("10", None)]
    assert wire.sqlstates(client.exchange(*bound("all"))) == ["0A000"]


def test_a_client_that_moves_behind_its_own_ddl(start, connect):
    """The function now leaves a temporary table, which the new generation has not heard."""
    proxy = start(num_init_children=1)
    client = connect(proxy)
    client.query("BEGIN")
    client.query(
        "CREATE OR REPLACE FUNCTION prepare_work() RETURNS void LANGUAGE plpgsql"
        " AS 'BEGIN CREATE TEMP TABLE items AS SELECT 7 AS price; END'"
    )
    overlap(proxy)
    other = connect(proxy)
    other.query("SELECT prepare_work()")
    known(other, "SELECT prepare_work()")
    wire.check(client.exchange(wire.query("COMMIT"), wire.query("SELECT prepare_work()"), ready=2))
    assert other.value(PRICE) == "10"
    assert client.value(PRICE) == "7"


@pytest.mark.slow
def test_the_pool_goes_on_with_the_newest_password(make_proxy):
    with passwords.look_up_cluster(0) as cluster:
        user = passwords.new_role(cluster, passwords.verifier("old"))
        settings = {"pool_mode": "transaction", "clients_per_child": 1, **passwords.LOOK_UP}
        with (
            passwords.start(make_proxy, cluster.servers, **settings) as proxy,
            passwords.client_of(proxy, user, "old") as client,
        ):
            client.query(f"ALTER ROLE {user} PASSWORD 'new'")
            assert passwords.refusal(proxy, user, "new") is None
            upgrade(proxy)
            terminate(cluster.primary, f"usename = '{user}'")
            assert client.value("SELECT session_user") == user


@pytest.mark.slow
@pytest.mark.parametrize("extended", [False, True])
def test_pipelined_copies_before_and_after_the_move(start, connect, extended):
    proxy = start()
    client = connect(proxy)
    client.query("BEGIN; INSERT INTO log VALUES (0)")
    overlap(proxy)
    text = "COPY log FROM STDIN"
    head = [wire.parse(text), *bound("")] if extended else [wire.query(text)]
    tail = [wire.copy_data(b"1\n"), wire.copy_done()] + [wire.sync()] * extended
    wire.check(client.exchange(*head, *tail))
    client.send(*head)
    client.until("G")
    wire.check(client.exchange(*tail, wire.query("COMMIT"), *head, *tail, ready=3))
    assert client.value("SELECT count(*) FROM log") == "4"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_state_that_only_the_backend_has(start, connect, mode):
    proxy = start(pool_mode=mode)
    opaque, lengthy, holder = (connect(proxy) for _ in range(3))
    opaque.query("DO $$BEGIN EXECUTE 'PREPARE five AS SELECT 5; SET work_mem = 9216'; END$$")
    wire.check(lengthy.exchange(wire.parse(f"SELECT 6 /*{'x' * 3_000_000}*/", "six"), wire.sync()))
    holder.query("BEGIN; DECLARE seven CURSOR WITH HOLD FOR SELECT 7; COMMIT")
    for _ in range(2):
        upgrade(proxy)
        assert [opaque.value("EXECUTE five"), opaque.value("SHOW work_mem")] == ["5", "9MB"]
        assert wire.rows(wire.check(lengthy.exchange(*bound("six")))) == [("6",)]
    assert holder.value("FETCH seven") == "7"
