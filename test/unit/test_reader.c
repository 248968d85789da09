/* test_reader.c - matching a server's replies to its pending queue, with no socket */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "backend/internal_query.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

static struct server s;
static struct buf events; /* what the handler has been told */
static struct internal_query query;

static enum read_step
inspect(struct server *from, const struct reply *reply)
{
    (void)from;
    buf_printf(&events, "%c ", reply->m.type);
    return READ_ON;
}

static enum read_step
finished(struct server *from, const struct pending *entry, enum entry_outcome outcome,
         const struct message *m)
{
    static const char *const names[] = {"done", "skipped", "failed"};

    (void)from;
    (void)m;
    buf_printf(&events, "%s:%c ", names[outcome], entry->kind);
    return READ_ON;
}

static size_t
take_piece(struct server *from, size_t len)
{
    if (len > 0)
        buf_printf(&events, "piece:%zu ", len);
    buf_consume(&from->stream.in, len);
    return len;
}

static enum loss last_loss;

static void
lost(struct server *from, enum loss loss, const struct message *m)
{
    (void)from;
    (void)m;
    last_loss = loss;
}

static struct reply_handler handler;

static void
query_row(struct internal_query *q, struct reader *row, unsigned columns)
{
    (void)q;
    (void)row;
    buf_printf(&events, "row:%u ", columns);
}

static enum read_step
query_done(struct internal_query *q, struct server *from)
{
    (void)from;
    buf_printf(&events, "query:%s ", q->failed ? "failed" : "done");
    return READ_ON;
}

static int
set_up(void **state)
{
    (void)state;
    handler = (struct reply_handler){.owner = OWNER_CLIENT,
                                     .inspect = inspect,
                                     .finished = finished,
                                     .take_piece = take_piece,
                                     .lost = lost};
    s = (struct server){.handler = &handler, .status = 'I', .stream.reading = true};
    query = (struct internal_query){.row = query_row, .done = query_done};
    return 0;
}

static int
tear_down(void **state)
{
    (void)state;
    buf_free(&events);
    buf_free(&s.stream.in);
    buf_free(&s.stream.out);
    buf_free(&s.pending.entries);
    settings_assign(&s.reported, NULL);
    return 0;
}

static void
sent(const char *kinds)
{
    for (; *kinds; kinds++)
        backend_expect(&s, (struct pending){.kind = *kinds, .owner = OWNER_CLIENT});
}

static void
arrive(const char *types)
{
    struct buf *in = &s.stream.in;
    struct error err;

    error_set(&err, "42000", "no");
    for (; *types; types++) {
        if (*types == 'E' || *types == '!')
            put_error(in, *types == 'E' ? "ERROR" : "FATAL", &err);
        else if (*types == 'Z')
            put_ready(in, 'T');
        else if (*types == 'S')
            put_parameter(in, "TimeZone", "UTC");
        else if (*types == 'C')
            put_text(in, 'C', "SELECT 1");
        else if (*types == 'D')
            buf_append(in, "D\0\0\0\12\0\1\0\0\0\0", 11);
        else
            put_empty(in, *types);
    }
}

static void
expect_events(const char *expected)
{
    assert_true(backend_read(&s));
    assert_string_equal(buf_text(&events), expected);
    buf_free(&events);
}

TEST(replies_end_their_entries_in_order)
{
    sent("PBES");
    assert_false(s.unsynced);
    arrive("12D");
    expect_events("1 done:P 2 done:B D ");
    arrive("SCZ");
    expect_events("S C done:E Z done:S ");
    assert_int_equal(s.status, 'T');
    assert_string_equal(settings_get(s.reported, "timezone"), "UTC");
    assert_null(pending_head(&s.pending));
}

TEST(an_error_skips_all_up_to_the_sync)
{
    sent("PBQSP");
    arrive("EZ1");
    expect_events("E skipped:B skipped:Q failed:P Z done:S 1 done:P ");
    assert_true(s.unsynced);
}

TEST(a_query_that_runs_ends_the_extended_messages_before_it)
{
    sent("PQ");
    assert_true(s.unsynced);
    arrive("1EZ");
    expect_events("1 done:P E Z done:Q ");
    assert_false(s.unsynced);
}

TEST(an_internal_query_is_hidden_from_the_handler)
{
    internal_query_run(&query, &s, "SELECT 1");
    internal_query_select(&query, &s, "SELECT 2");
    internal_query_finish(&query, &s);
    sent("Q");
    arrive("312DC33"
           "312DNDC33Z"
           "CZ");
    expect_events("row:1 N row:1 query:done C Z done:Q ");
    assert_int_equal(query.rows, 2);
}

TEST(an_internal_query_fails_with_what_precedes_it)
{
    sent("P");
    internal_query_finish(&query, &s);
    arrive("1Z");
    expect_events("1 done:P query:done ");
    sent("P");
    internal_query_select(&query, &s, "SELECT 1");
    internal_query_finish(&query, &s);
    arrive("EZ");
    expect_events("E failed:P query:failed ");
}

TEST(a_long_row_passes_in_pieces_unless_the_handler_wants_it_whole)
{
    static const uint8_t start[100] = {'D', 0, 1, 0, 4};

    sent("E");
    buf_append(&s.stream.in, start, sizeof start);
    expect_events("D ");
    buf_append(&s.stream.in, start, sizeof start);
    expect_events("piece:100 ");
    assert_int_equal(s.reply_left, 65536 + 5 - 200);

    s.reply_left = 0;
    handler.whole_limit = 65536;
    buf_append(&s.stream.in, start, sizeof start);
    assert_false(backend_read(&s));
    assert_int_equal(last_loss, LOSS_TOO_LONG);
}

TEST(what_cannot_be_matched_loses_the_connection)
{
    static const struct {
        const char *sent, *replies;
        enum loss loss;
    } cases[] = {
        {"", "C", LOSS_UNEXPECTED},   {"P", "2", LOSS_UNEXPECTED}, {"Q", "R", LOSS_UNEXPECTED},
        {"Q", "GC", LOSS_UNEXPECTED}, {"Q", "D!", LOSS_FATAL},     {"Q", "D", LOSS_ENDED},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        sent(cases[i].sent);
        arrive(cases[i].replies);
        s.stream.ended = true;
        assert_false(backend_read(&s));
        assert_int_equal(last_loss, cases[i].loss);
        tear_down(NULL);
        set_up(NULL);
    }
    sent("S");
    put_empty(&s.stream.in, 'Z');
    assert_false(backend_read(&s));
    assert_int_equal(last_loss, LOSS_MALFORMED);
}

TEST(a_plain_run_stops_where_it_is_told_and_at_a_ready)
{
    sent("BEBES");
    arrive("2DC2DCZ");

    struct plain_replies run = backend_take_plain(&s, 3);
    assert_true(run.has_result);
    assert_int_equal(pending_count(&s.pending), 3);
    assert_int_equal(backend_take_plain(&s, 0).len, run.len);
    expect_events("Z done:S ");
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(replies_end_their_entries_in_order, set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_error_skips_all_up_to_the_sync, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_query_that_runs_ends_the_extended_messages_before_it,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_internal_query_is_hidden_from_the_handler, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(an_internal_query_fails_with_what_precedes_it, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(
            a_long_row_passes_in_pieces_unless_the_handler_wants_it_whole, set_up, tear_down),
        cmocka_unit_test_setup_teardown(what_cannot_be_matched_loses_the_connection, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_plain_run_stops_where_it_is_told_and_at_a_ready, set_up,
                                        tear_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
