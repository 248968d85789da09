/* test_sql_two_phase.c - the identifiers of prepared transactions */
#include <stdio.h>

#include "sql_describe.h"

static void
each_statement_has_its_step(void **state)
{
    static const struct example examples[] = {
        {"PREPARE TRANSACTION 'Ab'", "OTHER 0:prepare-xact=Ab"},
        {"commit /* 'no' */ prepared'a';", "OTHER writes anything 0:commit-xact=a"},
        {"ROLLBACK PREPARED ''", "OTHER 0:rollback-xact="},
        {"BEGIN; SELECT 'x'; PREPARE TRANSACTION 'a'; BEGIN; PREPARE TRANSACTION 'b'",
         "OTHER 2:prepare-xact=a 4:prepare-xact=b"},
        {"PREPARE transaction AS SELECT 'a'", "OTHER 0:prepare=transaction"},
    };

    (void)state;
    CHECK(examples);
}

#define GID(literal, value)                                                                        \
    {                                                                                              \
        "ROLLBACK PREPARED " literal, "OTHER 0:rollback-xact=" value                               \
    }
#define NO_GID(literal)                                                                            \
    {                                                                                              \
        "ROLLBACK PREPARED " literal, "OTHER"                                                      \
    }

static void
any_spelling_is_read(void **state)
{
    static const struct example standard[] = {
        GID("'it''s \\n'", "it's \\n"),
        GID("''''", "'"),
        GID("$q$a''$$\\$q$", "a''$$\\"),
        GID("'a' -- it's\n 'b'\n''\n'c'", "abc"),
        GID("E'\\'\\\\\\t\\101\\x41\\xz\\q'''", "'\\\tAAxzq'"),
        GID("e'\\u00e9\\U0001F600\\ud83d\\ude00'", "\u00e9\U0001F600\U0001F600"),
        GID("U&'\\00e9\\+0020ac\\\\'", "\u00e9\u20ac\\"),
        NO_GID("E'\\0'"),
        NO_GID("E'\\u12'"),
        NO_GID("E'\\ud83d'"),
        NO_GID("U&'\\+110000'"),
    };
    static const struct example escapes[] = {GID("'a\\'b'", "a'b"), GID("$$\\n$$", "\\n")};
    static const struct example sjis[] = {GID("E'\x95\\n'", "\x95\\n")};

    (void)state;
    CHECK(standard);
    check_examples(escapes, ARRAY_LEN(escapes), (struct sql_dialect){.backslash_escapes = true});
    check_examples(sjis, ARRAY_LEN(sjis), (struct sql_dialect){.encoding = sql_encoding("SJIS")});
}

static void
new_identifiers_cost_no_parse(void **state)
{
    uint64_t misses = sql_cache_stats().misses;
    char text[300];

    (void)state;
    for (int len = 1; len <= 201; len++) {
        snprintf(text, sizeof text, "PREPARE TRANSACTION '%0*d'", len, 7);

        const struct sql_facts *facts = sql_analyze(text, strlen(text), STANDARD);
        assert_int_equal(facts->step_count, len < 200);
        if (len < 200)
            assert_int_equal(strlen(facts->steps[0].name), len);
        sql_facts_unref(facts);
    }
    assert_true(sql_cache_stats().misses <= misses + 1);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_statement_has_its_step),
        cmocka_unit_test(any_spelling_is_read),
        cmocka_unit_test(new_identifiers_cost_no_parse),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
