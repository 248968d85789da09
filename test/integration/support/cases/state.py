"""Prepared statements, session state and routing."""

from ..conversation import X, Y, Z
from ..stage import SHOW_SETTINGS, TENANT
from ..wire import bind, close_statement, describe_statement, execute, parse, query
from .common import ALL_T, ALL_W, NAMES, S, case, each, run, unit

# Prepared statements

case(
    "sql_and_protocol_share_names",
    *each(X, "BEGIN", parse("SELECT 1", "a1") + S, "DEALLOCATE a1", parse("SELECT 2", "a1") + S),
    *each(X, "COMMIT", "EXECUTE a1", "PREPARE a1 AS SELECT 3", "PREPARE A2 (int) AS SELECT $1"),
    *each(X, run("a2", 5), parse("SELECT 4", "a2") + S, NAMES, "DEALLOCATE a3", run("A2", 5)),
    errors="42P05 42P05 26000 26000",
)
case(
    "prepare_survives_rollback",
    *each(X, "BEGIN", f"PREPARE s1 AS {ALL_T}", parse(ALL_W, "s2") + S, "ROLLBACK"),
    *each(X, run("s1"), "BEGIN", "DEALLOCATE s2", "ROLLBACK", "EXECUTE s2"),
    errors="26000",
)
case(
    "prepare_among_other_statements",
    X("PREPARE s1 AS SELECT 1; EXECUTE s1; SELECT 1 / 0; PREPARE s2 AS SELECT 2"),
    *each(X, "EXECUTE s1; DEALLOCATE s1; PREPARE s1 AS SELECT 3", "EXECUTE s1", "EXECUTE s2"),
    *each(X, "EXPLAIN (COSTS OFF) EXECUTE s1", "CREATE TABLE made AS EXECUTE s1"),
    X(parse("EXECUTE s1", "s3"), describe_statement("s3"), S),
    X(run("s3")),
    errors="22012 26000",
)
case(
    "result_shape_changes",
    X(parse(ALL_T, "s1"), run("s1")),
    Z("ALTER TABLE t ADD c int"),
    Z.leave(),
    Y(parse(ALL_T, "s1"), run("s1")),
    *each(X, run("s1"), describe_statement("s1") + S, "EXECUTE s1"),
    X(close_statement("s1"), parse(ALL_T, "s1"), run("s1")),
    errors="0A000 0A000 0A000",
)
case(
    "result_shape_changes_before_first_use",
    X(parse(ALL_T, "s1"), parse(ALL_T), S),
    Y("ALTER TABLE t ALTER s TYPE varchar(20)"),
    *each(X, run("s1"), run("")),
    Y("ALTER TABLE t ALTER s TYPE text"),
    X(run("s1")),
    errors="0A000 0A000",
)
case(
    "parameter_types_stay",
    X(parse("SELECT count(*) FROM t WHERE i = $1", "s1"), S),
    X("ALTER TABLE t ALTER i TYPE bigint"),
    *each(X, describe_statement("s1") + S, run("s1", 2**40)),
    errors="22003",
)
case(
    "same_text_other_types",
    *[X(parse("SELECT $1", "s1", [23]), S), Y(parse("SELECT $1", "s1", [25]), S)],
    *[X(run("s1", "01")), Y(run("s1", "01"))] * 2,
)
case(
    "same_text_other_settings",
    *[X("SET DateStyle = 'ISO, DMY'"), Y("SET DateStyle = 'ISO, MDY'")],
    *[client(parse("SELECT '01/02/2020'::date", "s1"), S) for client in (X, Y)],
    *[X(run("s1")), Y(run("s1"))] * 2,
)
case(
    "statement_keeps_the_meaning_it_was_parsed_with",
    X("SET DateStyle = 'ISO, DMY'", parse("SELECT '01/02/2020'::date", "s1"), run("s1")),
    *each(X, "SET DateStyle = 'ISO, MDY'", run("s1"), run("s1")),
)
case(
    "statement_follows_search_path",
    X(parse("SELECT max(i) FROM t", "s1"), parse(ALL_T, "s2"), S),
    *each(X, "SET search_path = other", run("s1"), run("s2"), "RESET search_path", run("s2")),
    errors="0A000",
)
case(
    "parse_is_checked_each_time",
    X(parse(ALL_W, "s1"), run("s1")),
    X("ALTER TABLE w RENAME TO gone"),
    *[Y(parse(ALL_W, "s1"), S), X(run("s1")), X("ALTER TABLE gone RENAME TO w"), X(run("s1"))],
    errors="42P01 42P01",
)
case(
    "warning_at_parse_comes_once",
    X("SET standard_conforming_strings = off", parse(r"SELECT 'a\'; b'", "s1"), S),
    *[X(run("s1"))] * 3,
)
case(
    "errors_name_the_clients_statement",
    X(parse("SELECT $1::int", "mine"), S),
    *each(X, run("mine"), "EXECUTE mine", "  EXECUTE mine ('x')", run("mine", "x")),
    errors="08P01 42601 22P02 22P02",
)
case(
    "long_names_are_cut",
    X(parse("SELECT 1", "n" * 63 + "a"), S),
    *each(X, run("n" * 63 + "b"), parse("SELECT 2", "n" * 63) + S),
    errors="42P05",
)
case(
    "many_statements",
    X(*(parse(f"SELECT {n} FROM t WHERE i = 1", f"m{n}") for n in range(40)), S),
    X(*(run(f"m{n}") for n in range(40))),
    X(*(bind((), f"m{n}", f"p{n}") for n in range(40)), *(execute(f"p{n}") for n in range(40)), S),
)

# Session state

case(
    "set_config",
    X("SELECT pg_catalog.set_config('search_path', '', false)"),
    X(unit("SELECT set_config('app.tenant', $1, false)", "x")),
    X(unit("SELECT set_config($1, $2, $3)", "work_mem", "9MB", "f")),
    X("SELECT set_config(n, '7s', false) FROM (VALUES ('lock_timeout')) v (n)"),
    *[Y(SHOW_SETTINGS), X(SHOW_SETTINGS), X(ALL_T)],
    errors="42P01",
)
case(
    "role_and_lock_leave_with_their_client",
    *each(X, "SELECT pg_advisory_lock(1)", "SET SESSION AUTHORIZATION writer", "SET ROLE writer"),
    X.leave(),
    *each(Y, "SELECT current_user, session_user", "SELECT pg_advisory_xact_lock(1)"),
)
case(
    "role_binds_reads_and_writes",
    *each(X, "SET log_min_duration_statement = '1h'", "SET ROLE reader", ALL_T, ALL_W),
    *each(X, "DELETE FROM t", "RESET ALL", ALL_W, "RESET ROLE", ALL_W),
    errors="42501 42501 42501",
)
case(
    "bad_set",
    *each(X, unit("SELECT 1"), "SET lock_timeout = 'junk'", "SELECT 2", "SET nothing = 1"),
    errors="22023 42704",
)
case(
    "settings_roll_back",
    *each(X, "BEGIN", "SET work_mem = '5MB'", "SAVEPOINT a", "SET TimeZone = 'Asia/Tokyo'"),
    *each(X, "ROLLBACK TO a", "SET LOCAL DateStyle = German", "COMMIT", SHOW_SETTINGS),
    *each(X, "BEGIN", "RESET ALL", "ROLLBACK", "SET work_mem = '6MB'; SELECT 1 / 0"),
    errors="22012",
)
case(
    "other_spellings_of_set",
    *each(X, "SET TIME ZONE -7", "SET NAMES 'LATIN1'", "SET SCHEMA 'other'", ALL_T),
    X("SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY, ISOLATION LEVEL SERIALIZABLE"),
    *each(X, ALL_T, "DELETE FROM t", "SET XML OPTION DOCUMENT", "SHOW xmloption"),
    errors="25006",
)
case(
    "update_pg_settings",
    *each(X, "UPDATE pg_settings SET setting = '999' WHERE name = 'work_mem'", "SHOW work_mem"),
)
case(
    "settings_and_encodings",
    X(query("SET application_name = 'é'; SET app.tenant = 'é''\\'".encode())),
    *each(X, "SET client_encoding = LATIN1", f"SELECT {TENANT}", query(b"SELECT '\xe9'")),
    X("SET client_encoding = SJIS"),
    X(query(b"SELECT E'\x95\x5c'; SET app.tenant = '\x95\x5c'")),
)
case(
    "carried_settings_leave_vacuum_alone",
    *each(X, "SET work_mem = '5MB'", "VACUUM t", unit("VACUUM t"), "BEGIN", "VACUUM t"),
    errors="25001",
)
_STARTUP = {"search_path": "other", "extra_float_digits": "3", "TimeZone": "Asia/Tokyo"}
case(
    "reset_means_the_startup_values",
    X.login(options="-c statement_timeout=100000 -c app.tenant=start", **_STARTUP),
    *each(X, SHOW_SETTINGS, "SET statement_timeout = 0; SET search_path = public"),
    *each(X, "SET TimeZone = UTC", "RESET ALL", SHOW_SETTINGS, "SET TimeZone = UTC"),
    *each(X, "DISCARD ALL", SHOW_SETTINGS, "SET search_path = public", "SET TIME ZONE LOCAL"),
    X("SET search_path TO DEFAULT; SHOW search_path"),
    X("BEGIN; RESET ALL; SHOW TimeZone; COMMIT"),
    Y(SHOW_SETTINGS),
)
case(
    "startup_role", X.login(options="-c role=reader"), *each(X, ALL_W, "RESET ROLE"), errors="42501"
)
case("bad_startup_value", X.login(options="-c statement_timeout=junk"), errors="22023")
case("unknown_startup_setting", X.login(nothing="1"), errors="42704")
case(
    "held_cursor_and_temp_table",
    *each(X, "DECLARE c CURSOR WITH HOLD FOR SELECT 1", "CREATE TEMP TABLE tt (i int)"),
    *each(X, "INSERT INTO tt VALUES (1)", "FETCH c", "SELECT * FROM tt"),
    X.drop(),
    *each(Y, "SELECT name FROM pg_cursors", "SELECT * FROM tt"),
    errors="42P01",
)
case(
    "temp_table_hides_a_real_one",
    *each(X, ALL_T, "SELECT 0 AS i INTO TEMP t", ALL_T),
    *[Y(ALL_T), X("DROP TABLE t"), X(ALL_T)],
)
case(
    "state_set_out_of_sight",
    *each(X, "SELECT enter('x')", f"SELECT {TENANT}"),
    *each(Y, "DO $$BEGIN SET work_mem = '9MB'; END$$", "SELECT current_setting('work_mem')"),
)
case(
    "notification_reaches_the_idle_listener",
    *[X("LISTEN ch"), Y("NOTIFY ch, 'a'"), X(until="A"), Y("SELECT 1")],
    *[X("NOTIFY ch, 'own'"), X("UNLISTEN ch")],
    *each(X, "BEGIN", "LISTEN ch", "ROLLBACK"),
    *[Y("SELECT pg_notify('ch', 'b')"), X("SELECT pg_listening_channels()")],
)

# Routing

case(
    "reads_that_write",
    X("SELECT * FROM t ORDER BY i FOR NO KEY UPDATE OF t SKIP LOCKED"),
    X("WITH u AS (UPDATE t SET s = 'u' WHERE i = 1 RETURNING i) SELECT * FROM u"),
    *each(X, "SELECT store(1)", "SELECT nextval('seq')", "SELECT * INTO made FROM t"),
    *each(X, "SELECT sneaky()", "SELECT * FROM unlogged", "SELECT 1; DELETE FROM w WHERE i = 1"),
    X("EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF, SUMMARY OFF, BUFFERS OFF) SELECT store(2)"),
)
case(
    "everyone_reads_the_write",
    *[Y(ALL_W), X("INSERT INTO w VALUES (1) RETURNING i"), X(ALL_W), Y(ALL_W), Z("TABLE v")],
    *[X("CREATE TABLE made AS SELECT 1"), Y("TABLE made")],
)
case(
    "no_sign_of_a_standby",
    *each(X, "SHOW transaction_read_only", "SELECT pg_is_in_recovery()"),
    *each(X, "BEGIN", ALL_T, "SELECT current_setting('transaction_read_only')", "COMMIT"),
)
case(
    "reported_setting_in_a_snapshot",
    *each(X, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ALL_T),
    *each(X, "SET LOCAL TimeZone = 'Asia/Tokyo'", ALL_T, "SET DateStyle = German", "COMMIT"),
)
case("not_in_hot_standby", X("SHOW in_hot_standby"), since=14)
case(
    "transaction_that_has_only_read",
    *each(X, "BEGIN", ALL_T, "BEGIN", "SAVEPOINT a", "ROLLBACK TO a", "COMMIT", "COMMIT"),
    *each(X, "BEGIN", ALL_T, "SELECT 6 / (3 - i) FROM t", ALL_T, "COMMIT"),
    *each(X, "BEGIN", ALL_T, "COMMIT AND CHAIN", "DELETE FROM t", ALL_T, "ROLLBACK"),
    errors="22012 25P02",
)
case(
    "isolation_cannot_change_after_a_read",
    *each(X, "BEGIN", ALL_T, "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "ROLLBACK"),
    errors="25001",
)
case(
    "now_stands_still",
    *each(X, "BEGIN", ALL_T, "SELECT set_config('app.tenant', now()::text, true) IS NULL"),
    *each(X, "SELECT now()::text = current_setting('app.tenant')", "COMMIT"),
)
case(
    "isolation_levels",
    *[X("BEGIN"), X(ALL_W), Y("INSERT INTO w VALUES (1)"), X(ALL_W), X("COMMIT")],
    *each(X, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ALL_W),
    *[Y("INSERT INTO w VALUES (2)"), X(ALL_W), X("DELETE FROM w"), X("COMMIT")],
    errors="25006",
)
case(
    "two_phase_commit",
    *each(X, "BEGIN", "INSERT INTO w VALUES (1)", "SET work_mem = '5MB'"),
    *[X("PREPARE TRANSACTION 'case'"), Y(ALL_W), Y("COMMIT PREPARED 'case'"), X(ALL_W)],
)
