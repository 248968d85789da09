"""What drivers send."""

from ..conversation import X, Y
from ..wire import (
    bind,
    close_portal,
    close_statement,
    describe_portal,
    describe_statement,
    execute,
    parse,
    statement,
)
from .common import ALL_T, ALL_W, COPY_W, NAMES, ROWS, H, S, case, each, run, unit

case(
    "pgjdbc",
    X.login(extra_float_digits="2", search_path="public", DateStyle="ISO", client_encoding="UTF8"),
    X(unit("SET application_name = 'PostgreSQL JDBC Driver'")),
    X(statement("BEGIN"), unit(ALL_T)),
    X(parse("SELEC", "S_1"), run("S_1")),
    X(close_statement("S_1"), statement("ROLLBACK", name="S_2"), S),
    X(statement("BEGIN"), parse(ALL_T, "S_3"), bind((), "S_3", "C_4"), execute("C_4", 2), S),
    *[X(execute("C_4", 2), S)] * 2,
    X(close_portal("C_4"), bind((), "S_2"), execute(), S),
    errors="42601",
)
case(
    "pgjdbc_most_parameters",
    X(parse("SELECT $1 + $65535", "S_1", [23] * 65535), describe_statement("S_1"), S),
    X(run("S_1", *[1] * 65535)),
)
case(
    "psycopg",
    *[X("BEGIN"), X(parse("SELECT 'x'", "_pg3_0"), S), X("COMMIT")],
    *[Y(parse("SELECT 'y'", "_pg3_0"), S), X(run("_pg3_0")), Y(run("_pg3_0"))],
    *[X("DEALLOCATE _pg3_0"), Y(run("_pg3_0")), Y(unit("DEALLOCATE ALL")), Y(run("_pg3_0"))],
    X(statement("BEGIN"), statement("INSERT INTO w VALUES ($1)", [1]), H),
    *each(X, statement(ALL_W) + H, statement("COMMIT") + S),
    errors="26000",
)
case(
    "asyncpg",
    X.login(client_encoding="'utf-8'"),
    X(unit("SELECT current_setting('jit'), set_config('jit', 'off', false)")),
    X(parse("INSERT INTO w VALUES ($1)", "__asyncpg_1__"), describe_statement("__asyncpg_1__"), H),
    X(unit("SELECT set_config('jit', $1, false)", "on")),
    X(*(bind([n], "__asyncpg_1__") + execute() for n in range(300))),
    X(*(bind([n], "__asyncpg_1__") + execute() for n in range(300, 600)), S),
    X("SELECT pg_advisory_unlock_all();\nCLOSE ALL;\nUNLISTEN *;\nRESET ALL;"),
    X("SHOW jit"),
)
case(
    "pgx",
    X("-- ping"),
    X(parse("SELECT s FROM t WHERE i = $1"), describe_statement(), S),
    X(run("", 2)),
    X(parse(ALL_W, "stmtcache_1"), parse("INSERT INTO w VALUES ($1)", "stmtcache_2"), S),
    X(*(bind(v, n) + execute() for n, v in (("stmtcache_1", ()), ("stmtcache_2", [1]))), S),
    X(run("stmtcache_1")),
)
case(
    "node_postgres",
    X(parse(ALL_T), bind(portal="C_1"), describe_portal("C_1"), H),
    *[X(execute("C_1", 3), H)] * 2,
    X(close_portal("C_1"), S),
    X(unit("SELECT $1::text", "a")),
)
case(
    "postgres_js",
    X(parse("SELECT s FROM t WHERE i = $1", "js1"), describe_statement("js1"), H),
    X(run("js1", 1), run("js1", "bad"), run("js1", 3), parse(ALL_W, "js2"), H),
    X(run("js2"), run("js1", 4)),
    errors="22P02",
)
case(
    "npgsql",
    X("SELECT 1; SELECT typname FROM pg_type WHERE oid < 26 ORDER BY oid"),
    X("SET work_mem = '9MB'", parse(ALL_T, "_p1"), S),
    X("DISCARD ALL", unit("SHOW work_mem")),
    X("BEGIN TRANSACTION ISOLATION LEVEL READ COMMITTED", unit("DELETE FROM t")),
    X("ROLLBACK", "DISCARD ALL", run("_p1")),
    errors="26000",
)
case(
    "rails",
    *each(X, "SET client_min_messages TO 'warning'", "SET intervalstyle = iso_8601"),
    *each(X, "SET SESSION timezone TO 'UTC'", ";", parse(ALL_T, "a1") + S, run("a1")),
    *each(X, "SELECT pg_advisory_lock(42)", "BEGIN", "SELECT 1 / 0", ";", "ROLLBACK"),
    Y("SELECT pg_try_advisory_lock(42)"),
    *each(X, "SELECT pg_advisory_unlock(42)", "DEALLOCATE a1", "SELECT chatty(1)"),
    errors="22012",
)
case(
    "django",
    X("SELECT set_config('TimeZone', 'America/Chicago', false)"),
    X(f'DECLARE "_django_curs_1" NO SCROLL CURSOR WITH HOLD FOR {ALL_T}'),
    *each(X, 'FETCH FORWARD 2 FROM "_django_curs_1"', "BEGIN", "SET search_path = other, public"),
    *each(X, "COMMIT", 'FETCH FORWARD 2 FROM "_django_curs_1"', 'CLOSE "_django_curs_1"', ALL_T),
)
case(
    "prisma",
    X("SET search_path = \"public\"; SET NAMES 'UTF8';"),
    *each(X, *["BEGIN", "DEALLOCATE ALL", parse(ALL_T, "s0") + S, run("s0"), "COMMIT"] * 2),
    *each(X, unit("SELECT pg_advisory_lock(72707369)"), "CREATE TABLE made (i int)"),
    Y("SELECT pg_try_advisory_lock(72707369)"),
)
case(
    "sqlx",
    X(parse("SELECT 1", "sqlx_s_1"), describe_statement("sqlx_s_1"), S),
    Y(parse("SELECT 'y'", "sqlx_s_1"), describe_statement("sqlx_s_1"), S),
    *[c(bind((), "sqlx_s_1", results=[1]), execute(), close_portal(), S) for c in (X, Y)],
    X(S),
)
case(
    "postgrex",
    X("BEGIN"),
    X("SAVEPOINT q", statement("INSERT INTO w VALUES (1)"), "RELEASE SAVEPOINT q"),
    X("SAVEPOINT q", statement("INSERT INTO w VALUES (1)"), "RELEASE SAVEPOINT q"),
    X(S, "ROLLBACK TO SAVEPOINT q; RELEASE SAVEPOINT q", "COMMIT"),
    X(statement("INSERT INTO w VALUES (2)"), "SELECT 1 / 0", S, ALL_W),
    errors="23505 22012",
)
case(
    "tokio_postgres",
    X(parse(COPY_W, "s0"), describe_statement("s0"), S),
    *each(X, bind((), "s0") + execute() + S, ROWS + S, close_statement("s0") + S),
)
case(
    "pdo",
    X(parse("SELECT s FROM t WHERE i = $1", "pdo_stmt_00000001"), S),
    *each(X, run("pdo_stmt_00000001", 1), "DEALLOCATE pdo_stmt_00000001", NAMES),
)
case(
    "pg_dump",
    *each(X, "SELECT pg_catalog.set_config('search_path', '', false);", "SET row_security = off"),
    *each(X, "BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"),
    *each(X, "LOCK TABLE public.t IN ACCESS SHARE MODE", "PREPARE dump (int) AS SELECT $1"),
    *each(X, "EXECUTE dump ('1')", "COPY public.t (i, s) TO stdout;"),
)
