/* test_sql_local_set.c - which statements only set local values, and of which settings */
#include "sql/local_set.h"
#include "sql_describe.h"

static void
names_are_found(void **state)
{
    static const struct {
        const char *text, *last_name;
        unsigned count, last_parameter;
    } examples[] = {
        {"SET LOCAL app.tenant = 'a;b'", "app.tenant", 1, 0},
        {" /* c */ Set Local App . Tenant TO 7 ; ;", "app.tenant", 1, 0},
        {"SET LOCAL \"app.tenant\"=-1", "app.tenant", 1, 0},
        {"SET LOCAL ROLE \"Some One\"", "role", 1, 0},
        {"SET LOCAL search_path = a, b", "search_path", 1, 0},
        {"SELECT set_config('a.b', 'c', true)", "a.b", 1, 0},
        {"SELECT set_config(E'a\\056b', $$c$$, TRUE) AS \"X\";", "a.b", 1, 0},
        {"SELECT pg_catalog.set_config('a.b'::text, 5::text, true)", "a.b", 1, 0},
        {"SELECT set_config('a.b', CAST($12 AS varchar), true)", "a.b", 1, 0},
        {"SELECT set_config('a.b','',true), set_config('c.d', $2, true)", "c.d", 2, 0},
        {"SELECT set_config($1, $2, true), set_config($23, $24, true)", "", 2, 23},
    };
    struct sql_local_set set;

    (void)state;
    for (size_t i = 0; i < ARRAY_LEN(examples); i++) {
        if (!sql_read_local_set(examples[i].text, strlen(examples[i].text), STANDARD, &set))
            fail_msg("refused: %s", examples[i].text);
        assert_int_equal(set.count, examples[i].count);
        assert_string_equal(set.names[set.count - 1].text, examples[i].last_name);
        assert_int_equal(set.names[set.count - 1].parameter, examples[i].last_parameter);
    }
}

static void
all_else_is_refused(void **state)
{
    static const char *const texts[] = {
        "",
        "SET a.b = 1",
        "SET local.b = 1",
        "SET LOCAL",
        "SET LOCAL a.",
        "SET LOCAL \"a.b",
        "SET LOCAL a.b FROM CURRENT",
        "SET LOCAL TIME ZONE 'UTC'",
        "SET LOCAL SESSION AUTHORIZATION a",
        "SET LOCAL a.b = 1; DELETE FROM t",
        "SELECT set_config('a.b', 'c', false)",
        "SELECT set_config('a.b', 'c', $1)",
        "SELECT set_config('a.b', 'c', true AND false)",
        "SELECT set_config('a.b', random()::text, true)",
        "SELECT set_config('a.b', 'now'::date::text, true)",
        "SELECT set_config('a.b' || 'c', 'd', true)",
        "SELECT set_config('a.b'::varchar(1), 'c', true)",
        "SELECT set_config($0, 'c', true)",
        "SELECT set_config('a.b', 'c', true) FROM t",
        "SELECT set_config('a.b', 'c', true) WHERE false",
        "SELECT set_config('a.b', 'c', true), 1",
        "SELECT mine.set_config('a.b', 'c', true)",
    };
    struct sql_local_set set;

    (void)state;
    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        if (sql_read_local_set(texts[i], strlen(texts[i]), STANDARD, &set))
            fail_msg("accepted: %s", texts[i]);
    }
}

static void
only_some_settings_go_with_reads(void **state)
{
    (void)state;
    assert_true(sql_setting_goes_with_reads("app.tenant", 10));
    assert_true(sql_setting_goes_with_reads("ROLE", 4));
    assert_false(sql_setting_goes_with_reads("", 0));
    assert_false(sql_setting_goes_with_reads("role\0", 5));
    assert_false(sql_setting_goes_with_reads("timezone", 8));
    assert_false(sql_setting_goes_with_reads("transaction_read_only", 21));
    assert_false(sql_setting_goes_with_reads("session_authorization", 21));
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_are_found),
        cmocka_unit_test(all_else_is_refused),
        cmocka_unit_test(only_some_settings_go_with_reads),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
