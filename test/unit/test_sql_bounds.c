/* test_sql_bounds.c - text that is rejected, long, deep or endlessly varied */
#include <pg_query.h>

#include "sql_describe.h"

#define UNREAD "OTHER writes anything clock unparsed"

static void
repeat(struct buf *text, const char *piece, size_t times)
{
    for (size_t i = 0; i < times; i++)
        buf_append(text, piece, strlen(piece));
}

/* Frees the text. */
static void
check_text(struct buf *text, const char *expected)
{
    const char *sql = buf_text(text);

    assert_true(facts_are(sql_analyze(sql, buf_len(text), STANDARD), sql, expected));
    buf_free(text);
}

static void
rejected_text(void **state)
{
    static const struct example examples[] = {
        {"SELEC 1", UNREAD},
        {"SELECT 'open", UNREAD},
#if PG_VERSION_NUM < 160000
        {"SELECT f(x) IS JSON OBJECT FROM (SELECT 1 temp)",
         "READ x/r is/r json/r object/r temp/r f()"},
#else
        {"SELECT f(x) IS JSON OBJECT FROM (SELECT 1 temp)", "READ f()"},
#endif
        {"SELECT f(x) IS NEW OBJECT FROM (SELECT 1 temp)",
         "READ x/r is/r new/r object/r temp/r f()"},
        {"SELEC f(x) FROM (SELECT 1 temp)", UNREAD " f()"},
        {"SELEC; UPDATE t SET i = 1", UNREAD " t/w"},
        {"SELEC; SET a = 1", "OTHER writes anything clock local unparsed pin:opaque"},
        {"SELEC; SET LOCAL a = 1", "OTHER writes anything clock local unparsed"},
        {"SELEC; PREPARE p AS SELECT 1", UNREAD " pin:statement"},
        {"SELEC; DEALLOCATE p; LISTEN c", UNREAD " pin:listen pin:opaque"},
        {"SELEC \"pg_advisory_lock\" (1)", UNREAD " pin:lock pg_advisory_lock()"},
        {"SELEC; DECLARE c CURSOR WITH HOLD FOR TABLE t", UNREAD " pin:cursor"},
        {"CREATE TEMP TABLE t (", "OTHER writes anything schema clock unparsed pin:temp"},
        {"COPY t (i) FROM STDIN NEW", "OTHER writes anything copy-in clock unparsed"},
        {"DROP ROLE", "OTHER writes anything schema logins clock unpin unparsed"},
    };

    (void)state;
    CHECK(examples);
}

/* No version has the braces, which stand for syntax to come. */
static void
new_syntax_is_read_by_its_words(void **state)
{
    static const struct example examples[] = {
        {"SELECT {a} FROM s.t, \"Q\"\"\" q", "READ a/r s.t/r Q\"/r q/r t()"},
        {"(TABLE t {}); ; VALUES (s.f (1))", "READ t/r s.f()"},
        {"WITH c AS (SELECT {'; DELETE'}) TABLE \"update\"", "READ c/r update/r"},
        {"SELECT {} FROM s.into, s . table", "READ s.into/r s.table/r into() table()"},
        {"SELECT {(1).f, $1from t}", "READ f/r t/r f()"},
        {"SELECT {1 <=> 2, 1=-2, 1 != 2, 1 @+ 2}", "READ <=>() @+()"},
        {"SELECT {now()}", "READ clock now()"},
        {"SELECT {CURRENT_DATE}", "READ clock"},
        {"SELECT {'today'}", "READ clock"},
        {"SELECT {'', current_setting('a.b')}", "READ current_setting()"},
        {"SELECT {'', current_setting('in_hot_standby', true)}", "READ node current_setting()"},
        {"SELECT {current_setting('in_hot' || '_standby')}", "READ node current_setting()"},
        {"TABLE pg_settings {}", "READ node pg_settings/r"},
        {"TABLE pg_prepared_statements {}", "READ statements pg_prepared_statements/r"},
        {"/*NO LOAD BALANCE*/ SELECT {}", "READ no-balance"},
        {"SELECT {n FOR ORDINALITY}", "READ n/r ordinality/r"},
        {"TABLE t {} FOR UPDATE", "OTHER locks t/r"},
        {"TABLE t {} FOR NO KEY UPDATE", "OTHER locks t/r"},
        {"TABLE t {} FOR/**/SHARE", "OTHER locks t/r"},
        {"TABLE t {} FOR KEY SHARE", "OTHER locks t/r"},
        {"SELECT {pg_advisory_lock(1)}", "OTHER pin:lock pg_advisory_lock()"},

        {"SELECT {} INTO u", "OTHER writes anything schema clock unparsed"},
        {"SELECT {}, t.*INTO u", "OTHER writes anything schema clock unparsed"},
        {"SELECT {}, 1.INTO u", "OTHER writes anything schema clock unparsed"},
        {"WITH c AS (DELETE FROM t) SELECT {}", UNREAD},
        {"WITH c AS (TABLE t {} FOR UPDATE) UPDATE t SET i = 1", UNREAD},
        {"WITH c AS (SELECT {}) CYCLE a SET b USING key UPDATE t SET i = 1", UNREAD},
        {"WITH c AS (SELECT {}) INSERT INTO t TABLE c", UNREAD},
        {"WITH c AS (SELECT {}) MERGE INTO t", UNREAD},
        {"SELECT {}; TRUNCATE t", UNREAD},
        {"SELECT {}; COMMIT", UNREAD},
        {"SELECT {}; \"select\"", UNREAD},
        {"EXPLAIN ANALYZE SELECT {}", UNREAD},
        {"SELECT {set_config('a.b', '', false)}",
         "OTHER writes anything clock local unparsed pin:opaque set_config()"},
        {"TABLE U&\"\\0074\" {}", UNREAD},
        {"SELECT {} FROM GRAPH_TABLE (g)", UNREAD " graph_table()"},
        {"TABLE \"open {}", UNREAD},
        {"TABLE a123456789b123456789c123456789d123456789e123456789f123456789g1234 {}", UNREAD},
    };

    (void)state;
    CHECK(examples);
}

static void
streams_split_anywhere(void **state)
{
    static const struct example examples[] = {
        {"INSERT INTO s.\"T\"\"\" (a, b) VALUES (1, 'f(;'), (-2, s.g(E'\\';')), (NULL, $$h($$)"
         " ON CONFLICT (a) DO NOTHING;",
         "INSERT writes clock s.T\"/w s.g()"},
        {"UPDATE ONLY t SET a = 1, b = f(2) WHERE c IN (1, 2)", "UPDATE writes clock t/w f()"},
        {"DELETE FROM temp", "DELETE writes clock temp/w"},
        {"INSERT INTO t SELECT * FROM u", "INSERT writes anything clock unparsed t/w"},
        {"INSERT INTO t VALUES (1, 'a'); LISTEN c", UNREAD " pin:listen t/w"},
        {"INSERT INTO t VALUES (1, set_config('a.b', '', false))",
         "INSERT writes anything clock local unparsed pin:opaque t/w set_config()"},
        {"/*NO LOAD BALANCE*/ SELECT 1", UNREAD " no-balance"},
    };

    (void)state;
    for (const struct example *e = examples; e < examples + ARRAY_LEN(examples); e++) {
        size_t len = strlen(e->text);

        for (size_t piece = 1; piece <= len; piece++) {
            struct sql_stream *stream = sql_stream_begin(STANDARD);

            for (size_t at = 0; at < len; at += piece)
                sql_stream_feed(stream, e->text + at, MIN(piece, len - at));
            assert_true(facts_are(sql_stream_finish(stream), e->text, e->expected));
        }
    }
}

static void
long_writes_skip_the_cache(void **state)
{
    struct sql_cache_stats before = sql_cache_stats();

    (void)state;
    for (size_t rows = 100; rows <= 100000; rows *= 10) {
        struct buf text = {0};

        repeat(&text, "INSERT INTO t VALUES ", 1);
        repeat(&text, "(1, 'text', NULL), ", rows);
        repeat(&text, "(nextval('s'))", 1);
        check_text(&text, "INSERT writes clock t/w nextval()");
    }
    assert_int_equal(sql_cache_stats().misses, before.misses);
    assert_int_equal(sql_cache_stats().bytes, before.bytes);
}

static void
deep_text_is_not_parsed(void **state)
{
    static const char *const chains[] = {
        "+1", "::t", " UNION SELECT 1,1", " ISNULL", "+\"a\"", " COLLATE \"C\"", "+(1+1)"};
    static const size_t lengths[] = {2500, 7990, 30000, 100000};
    struct buf text = {0};

    (void)state;
    for (size_t i = 0; i < ARRAY_LEN(chains) * ARRAY_LEN(lengths); i++) {
        repeat(&text, "SELECT 1", 1);
        repeat(&text, chains[i % ARRAY_LEN(chains)], lengths[i / ARRAY_LEN(chains)]);
        check_text(&text, UNREAD);
    }
    repeat(&text, "SELECT ", 1);
    repeat(&text, "(", 20000);
    repeat(&text, "1", 1);
    repeat(&text, ")", 20000);
    check_text(&text, UNREAD);

    repeat(&text, "SELECT 1", 1);
    repeat(&text, "+1", 500);
    check_text(&text, "READ");
}

static void
too_many_names_are_cautious(void **state)
{
    struct buf text = {0};

    (void)state;
    buf_printf(&text, "INSERT INTO t VALUES (0)");
    for (int i = 0; i < 600; i++)
        buf_printf(&text, ",(f%d())", i);
    const struct sql_facts *facts = sql_analyze(buf_text(&text), buf_len(&text), STANDARD);
    assert_true(facts->flags & SQL_WRITES_ANYTHING);
    assert_true(facts->pins & PIN_OPAQUE);
    sql_facts_unref(facts);
    buf_free(&text);
}

static uint64_t
id_of(const char *text)
{
    const struct sql_facts *facts = sql_analyze(text, strlen(text), STANDARD);
    uint64_t id = facts->id;

    sql_facts_unref(facts);
    return id;
}

static void
shapes_share_facts(void **state)
{
    uint64_t id = id_of("SELECT a FROM t WHERE b IN (1, 2, 3) AND c = current_setting('a.b')");

    (void)state;
    assert_true(id == id_of("/* 7 */ select a from t where b in (4,5,6,77,8) and c = "
                            "current_setting($$c.d$$) -- 8"));
    assert_true(id != id_of("SELECT a FROM u WHERE b IN (1, 2, 3) AND c = current_setting('a.b')"));
    assert_true(id_of("SET a = 1") != id_of("SET a = 22"));
}

static void
cache_is_bounded(void **state)
{
    const struct sql_facts *held = sql_analyze("TABLE held", 10, STANDARD);
    uint64_t busy = id_of("TABLE busy");

    (void)state;
    sql_cache_limit(20000);
    for (int i = 0; i < 1000; i++) {
        struct buf text = {0};

        buf_printf(&text, "TABLE t%d", i);
        id_of(buf_text(&text));
        buf_free(&text);
        assert_true(id_of("TABLE busy") == busy);
        assert_in_range(sql_cache_stats().bytes, 1, 20000);
    }
    assert_true(id_of("TABLE held") != held->id);
    assert_true(facts_are(held, "TABLE held", "READ held/r"));
    sql_cache_limit(0);
    id_of("TABLE busy");
    assert_int_equal(sql_cache_stats().bytes, 0);
    assert_int_equal(sql_cache_stats().entries, 0);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rejected_text),
        cmocka_unit_test(new_syntax_is_read_by_its_words),
        cmocka_unit_test(streams_split_anywhere),
        cmocka_unit_test(long_writes_skip_the_cache),
        cmocka_unit_test(deep_text_is_not_parsed),
        cmocka_unit_test(too_many_names_are_cautious),
        cmocka_unit_test(shapes_share_facts),
        cmocka_unit_test(cache_is_bounded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
