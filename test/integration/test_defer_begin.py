"""With defer_begin off, a transaction's first reads hold their locks."""

import pytest

from support import wire
from support.routes import PORT, reaches
from support.servers import sql

LOCKS = "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass"


@pytest.fixture
def database(make_database):
    return make_database("CREATE TABLE t AS SELECT 1 AS i")


@pytest.mark.parametrize("defer", [True, False])
@pytest.mark.parametrize("begin", ["BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ""])
def test_early_reads(make_proxy, connect, primary, standby, database, begin, defer):
    client = connect(make_proxy(backend_weight0=0, defer_begin=defer))
    reaches(client, standby)
    if begin:
        client.query(begin)
    client.send(wire.statement(PORT), wire.flush())
    assert wire.rows(client.until("C")) == [(str((standby if defer else primary).port),)]
    assert sql(primary, LOCKS, database) == [("0" if defer else "1",)]
    wire.check(client.exchange(wire.sync()))
    if begin:
        client.query("COMMIT")
    assert client.value(PORT) == str(standby.port)
