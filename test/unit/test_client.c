/* test_client.c - a client's state machines and its attempts, with no socket */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "session/client/client.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

static struct client c;
static struct server server;

static int
set_up(void **state)
{
    (void)state;
    config_use_text("", NULL);
    memset(&c, 0, sizeof c);
    server = (struct server){.status = 'I'};
    session_state_init(&c.state);
    return 0;
}

static int
tear_down(void **state)
{
    (void)state;
    buf_free(&c.stream.in);
    buf_free(output_buffer(&c));
    buf_free(&server.stream.out);
    buf_free(&server.pending.entries);
    attempt_free(&c);
    transaction_free(&c);
    session_state_free(&c.state);
    return 0;
}

static struct statement *
statement_of(const char *text)
{
    const struct sql_facts *facts = sql_analyze(text, strlen(text), (struct sql_dialect){0});
    struct statement *st = statement_new(&(struct statement_source){
        .text = text, .text_len = strlen(text), .facts = facts, .movable = true});

    sql_facts_unref(facts);
    return st;
}

static void
give_name(struct names *names, const char *name, const char *text, uint32_t attempt)
{
    struct statement *st = statement_of(text);
    struct name *entry = names_add(names, name);

    name_note_attempt(entry, attempt);
    names_set(names, entry, st);
    statement_unref(st);
}

static void
defer_begin(void)
{
    struct statement *begin = statement_of("BEGIN ISOLATION LEVEL READ COMMITTED");

    transaction_defer(&c, begin, false);
    statement_unref(begin);
}

static void
take_primary(void)
{
    c.lease.server = c.lease.primary = &server;
}

TEST(a_phase_leads_only_to_its_successors)
{
    static const char *const successors[] = {
        /*                 SLRrCG */
        [PHASE_STARTUP] = ".x..x.", [PHASE_LOGIN] = "x.xxx.",   [PHASE_READY] = "....x.",
        [PHASE_RELAY] = "....x.",   [PHASE_CLOSING] = ".....x", [PHASE_GONE] = "......",
    };

    for (int from = PHASE_STARTUP; from <= PHASE_GONE; from++)
        for (int to = PHASE_STARTUP; to <= PHASE_GONE; to++)
            assert_int_equal(client_phase_may_follow(from, to), successors[from][to] == 'x');
}

TEST(a_stranger_gets_a_small_input_buffer)
{
    client_set_phase(&c, PHASE_LOGIN);
    assert_int_equal(c.stream.input_limit, STREAM_INPUT_LIMIT);
    client_set_phase(&c, PHASE_STARTUP);
    assert_true(c.stream.input_limit < STREAM_INPUT_LIMIT);
}

TEST(blocking_the_input_again_loses_no_reason)
{
    input_transition(&c, INPUT_REPARSE_FOR_QUERY);
    input_block(&c);
    assert_int_equal(c.input.state, INPUT_AWAITING_REPARSE);
    input_transition(&c, INPUT_RESULT_CHANGED);
    input_block(&c);
    input_transition(&c, INPUT_REPARSE_FOR_QUERY);
    assert_int_equal(c.input.state, INPUT_STALE_RESULT);
    for (int from = INPUT_OPEN; from <= INPUT_STALE_RESULT; from++) {
        assert_int_equal(input_next(from, INPUT_UNBLOCK), INPUT_OPEN);
        assert_int_not_equal(input_next(from, INPUT_BLOCK), INPUT_OPEN);
    }
}

TEST(a_transaction_on_a_server_follows_its_status)
{
    take_primary();
    for (const char *status = "TETI"; *status; status++) {
        server.status = *status;
        transaction_follow_server(&c);
        assert_int_equal(transaction_status(&c), *status);
    }
    assert_int_equal(transaction_next(TRANSACTION_OPEN, ON_DEFER, 'T'), TRANSACTION_IMPOSSIBLE);
    assert_int_equal(transaction_next(TRANSACTION_OPENING, ON_SEND, 'I'), TRANSACTION_IMPOSSIBLE);
}

TEST(a_deferred_transaction_can_fail_and_end_with_no_server)
{
    defer_begin();
    transaction_note_standalone_read(&c);
    transaction_follow_server(&c);
    assert_int_equal(transaction_status(&c), 'T');
    transaction_fail(&c);
    assert_int_equal(transaction_status(&c), 'E');
    transaction_forget_deferred(&c);
    assert_int_equal(transaction_status(&c), 'I');
    assert_null(c.transaction.begin);
}

TEST(an_implicit_transaction_is_idle_and_ends_at_an_error)
{
    transaction_note_standalone_read(&c);
    assert_int_equal(c.transaction.state, TRANSACTION_DEFERRED);
    assert_int_equal(transaction_status(&c), 'I');
    transaction_fail(&c);
    assert_int_equal(c.transaction.state, TRANSACTION_NONE);
    assert_false(c.transaction.has_read);
}

TEST(an_opening_that_is_taken_back_is_deferred_again_with_its_failure)
{
    defer_begin();
    transaction_fail(&c);
    take_primary();
    transaction_open(&c);
    assert_int_equal(c.transaction.state, TRANSACTION_OPENING_FAILED);
    attempt_take_back(&c, RERUN_AS_BEFORE);
    assert_int_equal(c.transaction.state, TRANSACTION_DEFERRED_FAILED);
    assert_non_null(c.transaction.begin);
}

TEST(an_opening_is_the_servers_once_its_preamble_has_run)
{
    defer_begin();
    take_primary();
    transaction_open(&c);
    assert_true(attempt_has(&c, ATTEMPT_BEHIND_PREAMBLE));
    server.status = 'T';
    attempt_end(&c, ATTEMPT_BEHIND_PREAMBLE);
    assert_int_equal(c.transaction.state, TRANSACTION_OPEN);
    assert_null(c.transaction.begin);
    assert_true(c.transaction.plain);
}

TEST(an_error_elsewhere_fails_the_transaction_before_the_primary_knows)
{
    server.status = 'T';
    c.lease.primary = &server;
    transaction_follow_server(&c);
    transaction_fail(&c);
    transaction_follow_server(&c);
    assert_int_equal(transaction_status(&c), 'E');
    assert_int_not_equal(c.input.state, INPUT_OPEN);
    take_primary();
    transaction_send_abort(&c);
    assert_int_equal(pending_tail(&server.pending)->kind, 'S');
    server.status = 'E';
    transaction_follow_server(&c);
    assert_int_equal(c.transaction.state, TRANSACTION_FAILED);
}

static uint32_t
send_unit(const char *bytes)
{
    attempt_record(&c, (const uint8_t *)bytes, strlen(bytes));
    return attempt_end_unit(&c);
}

TEST(taking_back_undoes_only_the_units_that_have_not_ended)
{
    attempt_begin(&c, ATTEMPT_ON_STANDBY);

    uint32_t first = send_unit("one ");
    send_unit("two ");
    buf_printf(&c.stream.in, "three");
    buf_printf(output_buffer(&c), "reply one");
    give_name(&c.state.names, "kept", "SELECT 1", c.attempt.serial);
    attempt_unit_done(&c, first);
    buf_printf(output_buffer(&c), ", half of reply two");
    give_name(&c.state.names, "undone", "SELECT 2", c.attempt.serial);

    attempt_take_back(&c, RERUN_ON_PRIMARY);
    assert_string_equal(buf_text(&c.stream.in), "two three");
    assert_string_equal(buf_text(output_buffer(&c)), "reply one");
    assert_non_null(names_find(&c.state.names, "kept"));
    assert_null(names_find(&c.state.names, "undone"));
    assert_true(c.attempt.next_on_primary);
    assert_int_equal(c.attempt.policies, 0);
}

TEST(an_attempt_lasts_until_its_last_policy_ends)
{
    attempt_begin(&c, ATTEMPT_BEHIND_PREAMBLE);
    attempt_begin(&c, ATTEMPT_BEHIND_PREAMBLE);
    attempt_begin(&c, ATTEMPT_AUTO_PREPARED);
    send_unit("unit");
    attempt_end(&c, ATTEMPT_AUTO_PREPARED);
    attempt_end(&c, ATTEMPT_BEHIND_PREAMBLE);
    assert_true(output_is_held(&c));
    assert_int_equal(buf_len(&c.attempt.input), 4);
    attempt_end(&c, ATTEMPT_BEHIND_PREAMBLE);
    assert_false(output_is_held(&c));
    assert_int_equal(send_unit("not kept"), 0);
    assert_int_equal(buf_len(&c.attempt.input), 0);
}

TEST(a_result_is_let_go_unless_it_is_a_batchs)
{
    attempt_begin(&c, ATTEMPT_ON_STANDBY);
    attempt_release_result(&c);
    assert_true(output_is_held(&c));
    attempt_note_result(&c);
    attempt_release_result(&c);
    assert_false(output_is_held(&c));
    attempt_end_all(&c);

    buf_printf(&c.stream.in, "read ");
    attempt_begin(&c, ATTEMPT_BATCHED);
    buf_printf(&c.stream.in, "next");
    buf_printf(output_buffer(&c), "row");
    attempt_note_result(&c);
    attempt_release_result(&c);
    attempt_take_back(&c, RERUN_ORDINARY);
    assert_string_equal(buf_text(&c.stream.in), "read next");
    assert_true(output_is_empty(&c) && c.attempt.next_ordinary);
}

static void
fill_state(struct session_state *session)
{
    const struct settings *set = NULL;
    struct error err;

    settings_change(&set, "search_path", "app");
    session_settings_start(&session->settings, set);
    settings_change(&set, "default_transaction_isolation", "serializable");
    session_settings_set_current(&session->settings, set);
    settings_change(&set, "standard_conforming_strings", "off");
    session_settings_set_parameters(&session->settings, set);
    pins_add(&session->pins, PIN_LASTING);
    pins_checked(&session->pins, PIN_TEMP, set, true);
    settings_unref(set);
    assert_true(overrides_set(&session->overrides, "client_idle_limit", "2h", &err));
    give_name(&session->names, "", "SELECT 1", 0);
    give_name(&session->names, "wipe", "DELETE FROM t", 0);
}

TEST(session_state_is_read_back_from_its_bytes)
{
    struct session_state copy = {0};
    struct buf saved = {0}, again = {0};

    fill_state(&c.state);
    assert_true(session_state_is_at_rest(&c.state));
    session_state_save(&c.state, &saved);

    struct reader r = {buf_head(&saved), buf_len(&saved), false};
    assert_true(session_state_load(&copy, &r) && read_finished(&r));
    assert_ptr_equal(copy.settings.current, c.state.settings.current);
    assert_int_equal(copy.settings.isolation, ISOLATION_SERIALIZABLE);
    assert_true(copy.settings.dialect.backslash_escapes);
    assert_int_equal(session_state_pins(&copy), PIN_LASTING | PIN_TEMP);
    assert_int_equal(copy.overrides.client_idle_limit, 7200 * SECOND);
    assert_int_equal(names_find(&copy.names, "wipe")->statement->facts->kind, SQL_DELETE);
    /* The copy's statements have other ids, and none of those is in the bytes. */
    session_state_save(&copy, &again);
    assert_int_equal(buf_len(&again), buf_len(&saved));
    assert_memory_equal(buf_head(&again), buf_head(&saved), buf_len(&saved));
    session_state_free(&copy);
    buf_free(&saved);
    buf_free(&again);
}

TEST(session_state_that_is_cut_short_is_refused)
{
    struct buf saved = {0};

    fill_state(&c.state);
    session_state_save(&c.state, &saved);
    for (size_t len = 0; len < buf_len(&saved); len++) {
        struct session_state copy = {0};

        assert_false(session_state_load(&copy, &(struct reader){buf_head(&saved), len, false}));
        session_state_free(&copy);
    }
    buf_free(&saved);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_phase_leads_only_to_its_successors, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_stranger_gets_a_small_input_buffer, set_up, tear_down),
        cmocka_unit_test_setup_teardown(blocking_the_input_again_loses_no_reason, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_transaction_on_a_server_follows_its_status, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_deferred_transaction_can_fail_and_end_with_no_server,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_implicit_transaction_is_idle_and_ends_at_an_error,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(
            an_opening_that_is_taken_back_is_deferred_again_with_its_failure, set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_opening_is_the_servers_once_its_preamble_has_run, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(
            an_error_elsewhere_fails_the_transaction_before_the_primary_knows, set_up, tear_down),
        cmocka_unit_test_setup_teardown(taking_back_undoes_only_the_units_that_have_not_ended,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_attempt_lasts_until_its_last_policy_ends, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_result_is_let_go_unless_it_is_a_batchs, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(session_state_is_read_back_from_its_bytes, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(session_state_that_is_cut_short_is_refused, set_up,
                                        tear_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
