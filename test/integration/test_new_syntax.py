"""Text that some servers accept and the proxy's parser does not."""

import pytest

from support.routes import counted, explain, ports, reaches, settled
from support.servers import paused_replay, sql

SCHEMA = """
CREATE TABLE t AS SELECT 1 AS i;
CREATE TABLE other (i int);
CREATE UNLOGGED TABLE scratch (i int);
CREATE FUNCTION bump() RETURNS int LANGUAGE sql AS 'INSERT INTO other VALUES (1) RETURNING i';
"""

# The first version that accepts it, and a query of one row and column.
READS = [
    (16, "SELECT * FROM (SELECT i FROM t)"),
    (16, "SELECT i FROM t WHERE i::text IS JSON SCALAR"),
    (17, "SELECT n FROM t, JSON_TABLE(to_jsonb(i), '$' COLUMNS (n int PATH '$')) j"),
    (17, "SELECT JSON_VALUE(to_jsonb(t), '$.i' RETURNING int) FROM public.t"),
]

# No version has this, so whatever the parser's, only the words can be read.
UNKNOWN = "SELECT i IS NOVEL FROM"


@pytest.fixture
def database(make_database):
    return make_database(SCHEMA)


@pytest.fixture
def proxy(make_proxy):
    return make_proxy(backend_weight0=0)


@pytest.mark.parametrize(("version", "read"), READS)
def test_it_is_a_fresh_read_that_costs_others_nothing(
    proxy, standby, database, connect, server_version, version, read
):
    if server_version < version:
        pytest.skip("the server lacks this syntax")
    client, bystander = connect(proxy), connect(proxy)
    elsewhere = "SELECT inet_server_port() FROM (SELECT count(*) FROM other) n"
    client.query("UPDATE t SET i = 1")
    reaches(client, standby, f"SELECT inet_server_port() FROM ({read}) r")
    assert settled(client, read)["reason"] == "balanced"
    reaches(bystander, standby, elsewhere)
    with paused_replay(standby):
        assert client.value(read) == "1"
        client.query("UPDATE t SET i = 2")
        assert client.value(read) == bystander.value(read) == "2"
        assert client.extended(read) == [("2",)]
        assert ports(bystander, elsewhere) == {standby.port}
    assert counted(client, "retry") == 0


def test_its_words_give_the_reason(proxy, database, connect):
    client = connect(proxy)
    for statement, reason in [
        (f"{UNKNOWN} t", "balanced"),
        (f"{UNKNOWN} t; TABLE other", "balanced"),
        (f"{UNKNOWN} t, scratch", "unlogged_table"),
        (f"{UNKNOWN} t, bump()", "volatile_function"),
        (f"{UNKNOWN} t WHERE t.bump = 1", "volatile_function"),
        (f"{UNKNOWN} t FOR NO KEY UPDATE", "row_lock"),
        (f"{UNKNOWN} t; TRUNCATE t", "write"),
        (f"WITH gone AS (DELETE FROM t RETURNING i) {UNKNOWN} gone", "write"),
        ("SELECT i IS NOVEL INTO copied FROM t", "write"),
    ]:
        assert settled(client, statement)["reason"] == reason, statement
        assert client.error(statement) == "42601"


def test_a_write_in_new_syntax_is_seen(proxy, primary, standby, database, connect, server_version):
    if server_version < 16:
        pytest.skip("the server lacks this syntax")
    client = connect(proxy)
    count = "SELECT count(*) FROM other"
    for write in [
        "SELECT * FROM (SELECT bump())",
        "WITH w AS (INSERT INTO other VALUES (1)) SELECT * FROM (SELECT 1)",
        "SELECT * FROM (SELECT 1); INSERT INTO other VALUES (1)",
    ] * 2:
        reaches(client, standby, f"SELECT inet_server_port() FROM ({count}) n")
        with paused_replay(standby):
            client.query(write)
            assert client.query(count) == sql(primary, count, database), write
    assert counted(client, "retry") == 0


def test_a_word_may_touch_a_number(proxy, standby, database, connect, server_version):
    client = connect(proxy)
    reads = ["SELECT i*1from t", "SELECT i, 1.from t", "SELECT i, 1e0from t"]
    client.query("UPDATE t SET i = 1")
    reaches(client, standby)
    with paused_replay(standby):
        client.query("UPDATE t SET i = 2")
        for read in [*reads, "SELECT i, $1from t"]:
            assert explain(client, read)["reason"] == "read_your_writes", read
        for read in reads:
            if server_version < 15:
                assert client.query(read)[0][0] == "2", read
            else:
                assert client.error(read) == "42601", read
