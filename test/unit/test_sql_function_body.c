/* test_sql_function_body.c - the state that a function's body is found to leave */
#include "sql_describe.h"

static void
check_sources(const struct example *examples, size_t count)
{
    size_t wrong = 0;

    for (const struct example *e = examples; e < examples + count; e++) {
        struct buf found = {0};
        uint32_t flags = 0;
        uint32_t pins = function_body_pins(e->text, strlen(e->text), &flags);

        describe_bits(&found, flags, pins);
        if (strcmp(buf_text(&found), e->expected) != 0) {
            print_error("%s\n  expected%s\n  found   %s\n", e->text, e->expected, buf_text(&found));
            wrong++;
        }
        buf_free(&found);
    }
    assert_int_equal(wrong, 0);
}

static void
ordinary_code_leaves_nothing(void **state)
{
    static const struct example examples[] = {
        {"BEGIN UPDATE \"t\" SET a = 1; END", ""},
        {"INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET a = 2", ""},
        {"BEGIN EXECUTE 'UPDATE ' || t || ' SET a = 1'; END", ""},
        {"BEGIN -- set things up\n /* then; listen */ RETURN; END", ""},
        {"BEGIN RAISE 'set a value; reset it'; END", ""},
        {"DECLARE temp int; load int; BEGIN SELECT 1 INTO temp FROM t; load := 1; END", ""},
        {"SELECT status = 'reset', pg_advisory_xact_lock(1)", ""},
    };

    (void)state;
    check_sources(examples, ARRAY_LEN(examples));
}

static void
state_is_found(void **state)
{
    static const struct example examples[] = {
        {"SET a = 1", " pin:opaque"},
        {"BEGIN UPDATE t SET a = 1; RESET ROLE; END", " pin:opaque"},
        {"BEGIN IF op = 'UPDATE' THEN EXECUTE format('SET ROLE %I', r); END IF; END",
         " pin:opaque"},
        {"BEGIN x := '--'; EXECUTE $q$SET a = 1$q$; END", " pin:opaque"},
        {"BEGIN EXECUTE E'SELECT 1;\\nSET a = 1'; END", " pin:opaque"},
        {"plpy.execute(\"SET a = 1\")", " pin:opaque"},
        {"SELECT set_config('a.b', ', true)', false)", " pin:opaque"},
        {"BEGIN EXECUTE 'CREATE TEMP TABLE ' || n; END", " pin:temp"},
        {"CREATE TABLE pg_temp.t ()", " schema pin:temp"},
        {"BEGIN PERFORM pg_advisory_lock(1); PERFORM pg_advisory_unlock(1); END",
         " unpin pin:lock"},
        {"EXECUTE 'DECLARE c CURSOR WITH HOLD FOR TABLE t'", " pin:cursor"},
        {"BEGIN LOAD 'x'; PREPARE p AS SELECT 1; END", " pin:library pin:statement"},
        {"BEGIN SET LOCAL a = 1; END", " local"},
        {"BEGIN PERFORM set_config('a.b', f(x, ')'), true); END", " local"},
        {"SELECT now()", " clock"},
        {"BEGIN DROP ROLE r; END", " schema logins unpin"},
    };

    (void)state;
    check_sources(examples, ARRAY_LEN(examples));
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ordinary_code_leaves_nothing),
        cmocka_unit_test(state_is_found),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
