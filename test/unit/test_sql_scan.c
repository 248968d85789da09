/* test_sql_scan.c - shapes in every dialect, however the text is split */
#include <stdlib.h>

#include "sql/scan.h"
#include "sql_describe.h"

static void
check_shapes(const struct example *examples, size_t count, struct sql_dialect dialect)
{
    for (const struct example *e = examples; e < examples + count; e++) {
        size_t len = strlen(e->text);

        for (size_t piece = 1; piece <= len; piece++) {
            char space[256];
            struct scanner s;

            scan_begin(&s, dialect, space);
            for (size_t at = 0; at < len; at += piece)
                scan_feed(&s, e->text + at, MIN(piece, len - at));
            scan_finish(&s);
            assert_string_equal(s.shape, e->expected);
        }
    }
}

static void
standard_text(void **state)
{
    static const struct example examples[] = {
        {"  SELECT\tA1 ,\n \"B \"\" ;'\" ", "select a1 ,\"B \"\" ;'\""},
        {"a/* /* ' */ ; **/b--c'\rd/*/ */e", "a b d e"},
        {"a-b/c - /**/-1-", "a-b/c - -1-"},
        {"'a''b\\' x", "'' x"},
        {"E'a\\'b\\\\' x", "e'' x"},
        {"date'a\\' x", "date'' x"},
        {"E'a' -- c\n '\\';' x", "e'' x"},
        {"E'a' /**/\n '\\' x", "e'' '' x"},
        {"'a'\n-'b'", "'' -''"},
        {"U&'\\0041\\' x", "u&'' x"},
        {"$$a$b$'$$ $q$ $$ $Q$ $qq$q$ x", "'' '' x"},
        {"a$$b$ $12", "a$$b$ $12"},
        {"1.5e10+0x1F+1_0", "1+1+1"},
        {"in (1, 22, 3, 4, 55, 6)", "in (1,1,1)"},
        {"in ('a','b','c','d','e'::t)", "in ('','',''::t)"},
        {"in ($1, $2, $3, $4, $15)", "in ($1,$1,$1)"},
        {"'open", "''\\"},
        {"a /* open", "a \\"},
    };

    (void)state;
    check_shapes(examples, ARRAY_LEN(examples), STANDARD);
}

static void
words_that_touch_numbers(void **state)
{
    static const struct example shapes[] = {
        {"1from t", "1 from t"},
        {"1.FROM t", "1 from t"},
        {".5from t", ".1 from t"},
        {"1e5from t", "1 from t"},
        {"1.5E-5else 2end", "1 else 1 end"},
        {"1except 0or 0between 0offset 1xmlish", "1 except 1 or 1 between 1 offset 1 xmlish"},
        {"1e+5e5as", "1 e5as"},
        {"1e--'\nfrom t", "1 e from t"},
        {"1e+a 1e-", "1 e+a 1 e-"},
        {"1e", "1 e"},
        {"1a$$ from t --$$", "1 a$$ from t"},
        {"1\xc3\xa9 from t", "1 \xc3\xa9 from t"},
        {"0xff 0X_1 0o17 0b1 1_000.0_1 0x1e+5", "1 1 1 1 1 1+1"},
        {"1,2,3,4from t", "1,1,1 from t"},
        {"$12from t", "$12 from t"},
        {"$1,$2,$3,$4,$15from t", "$1,$1,$1 from t"},
        {"a,$2.f,$1e5", "a,$1.f,$1 e5"},
    };
    static const struct example facts[] = {
        {"select 1from t", "READ t/r"},
        {"select a, $2from t where a = 1for update", "OTHER locks t/r"},
        {"select 1where 1=1and f()", "READ f()"},
    };

    (void)state;
    check_shapes(shapes, ARRAY_LEN(shapes), STANDARD);
    CHECK(facts);
}

static void
the_longest_shape_fits(void **state)
{
    const size_t len = 3000;
    char *space = xmalloc(SCAN_HISTORY + SCAN_OUTPUT(len));
    struct scanner s;

    (void)state;
    scan_begin(&s, STANDARD, space);
    for (size_t fed = 0; fed < len; fed += 3)
        scan_feed(&s, "1a,", 3);
    scan_finish(&s);
    assert_int_equal(scan_len(&s), 4000);
    free(space);
}

static void
backslashes_escape_in_old_strings(void **state)
{
    static const struct example shapes[] = {{"'a\\'; b' x'1\\' c", "'' x'' c"}};
    static const char text[] = "SELECT 'a\\'; LISTEN c; --'";
    const struct sql_dialect old = {.backslash_escapes = true};

    (void)state;
    check_shapes(shapes, ARRAY_LEN(shapes), old);
    assert_true(facts_are(sql_analyze(text, strlen(text), old), text, "READ"));
    assert_true(facts_are(sql_analyze(text, strlen(text), STANDARD), text, "OTHER pin:listen"));
}

static void
trailing_bytes_are_not_backslashes(void **state)
{
    static const struct example sjis[] = {
        {"E'\x95\\' x", "e'' x"},
        {"E'\\\x95\\' x", "e'' x"},
        {"E'\xb1\\'' x", "e'' x"},
        {"$\x95\\$ ' $\x95\\$ x", "'' x"},
    };
    static const struct example pairs[] = {{"E'\xb1\\' x", "e'' x"},
                                           {"E'\x81\x30\x81\x30\\'' x", "e'' x"}};
    static const struct example names[] = {
        {"SELECT * FROM \"\x95\\\"", "READ \x95\\/r"},
        {"SELECT * FROM \x95\\", "OTHER writes anything clock unparsed"},
    };

    (void)state;
    assert_int_equal(sql_encoding("UTF8"), 0);
    assert_int_equal(sql_encoding("SHIFT_JIS_2004"), sql_encoding("sjis"));
    assert_int_equal(sql_encoding("GB18030"), sql_encoding("BIG5"));
    check_shapes(sjis, ARRAY_LEN(sjis), (struct sql_dialect){.encoding = sql_encoding("SJIS")});
    check_shapes(pairs, ARRAY_LEN(pairs), (struct sql_dialect){.encoding = sql_encoding("GBK")});
    check_examples(names, ARRAY_LEN(names), (struct sql_dialect){.encoding = sql_encoding("SJIS")});
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(standard_text),
        cmocka_unit_test(words_that_touch_numbers),
        cmocka_unit_test(the_longest_shape_fits),
        cmocka_unit_test(backslashes_escape_in_old_strings),
        cmocka_unit_test(trailing_bytes_are_not_backslashes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
