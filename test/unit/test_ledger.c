/* test_ledger.c - the ledger's states, reconciling, and the state file's format */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#include <cmocka.h>

#include "base/log.h"
#include "twophase/ledger_file.h"
#include "twophase/reconcile.h"

#define BACKEND 4242

static struct buf unrecorded;

static int
fresh_ledger(void **state)
{
    (void)state;
    log_threshold = LEVEL_FATAL;
    buf_free(&unrecorded);
    ledger_create(4096);
    return 0;
}

static void
describe(void *context, const struct xact *x)
{
    buf_printf(context, "[%s %s %s]", x->gid, x->user, xact_state_name(x->state));
}

static void
expect(const char *expected)
{
    struct buf found = {0};

    ledger_each(describe, &found);
    assert_string_equal(buf_text(&found), expected);
    buf_free(&found);
}

static struct ledger_stats
stats(void)
{
    struct ledger_stats found;

    ledger_read_stats(&found);
    return found;
}

static struct ledger_operation
send_prepare(const char *gid, const char *user)
{
    struct ledger_operation op = {.gid = gid, .success = LEDGER_PREPARED};
    struct ledger_record r = {.xact.prepared_at = 1, .timeline = 1, .backend = BACKEND};

    copy_text(r.xact.gid, sizeof r.xact.gid, gid);
    copy_text(r.xact.user, sizeof r.xact.user, user);
    ledger_begin_prepare(&op, 0, &r);
    return op;
}

static void
prepare(const char *gid, const char *user, enum ledger_outcome outcome)
{
    struct ledger_operation op = send_prepare(gid, user);

    ledger_end(&op, outcome);
}

static struct ledger_operation
send_finish(const char *gid, enum ledger_counter how)
{
    struct ledger_operation op = {.gid = gid, .success = how};

    ledger_begin_finish(&op, 1, BACKEND);
    return op;
}

static void
finish(const char *gid, enum ledger_counter how, enum ledger_outcome outcome)
{
    struct ledger_operation op = send_finish(gid, how);

    ledger_end(&op, outcome);
}

/* What a server says: it has at most one transaction, and perhaps the backend. */
struct answer {
    const char *gid;
    uint32_t xid, promotions;
    int node;
    bool backend;
    usec_t delay; /* from now to the question */
};

static bool
ask(struct answer a)
{
    static const uint32_t backend = BACKEND;
    struct server_xact xact = {a.gid, "db", "owner", a.xid ? a.xid : 700, 1, false};
    struct xact_listing s = {.node = a.node,
                             .timeline = 1 + a.promotions,
                             .asked = clock_now() + 1 + a.delay,
                             .xacts = &xact,
                             .xact_count = a.gid != NULL,
                             .backends = &backend,
                             .backend_count = a.backend};

    return reconcile(&s, &unrecorded);
}

#define ASK(...) ask((struct answer){__VA_ARGS__})

static void
a_record_follows_its_statements(void **state)
{
    (void)state;
    struct ledger_operation op = send_prepare("g", "ann");

    expect("[g ann preparing]");
    ledger_end(&op, OUTCOME_SUCCEEDED);
    expect("[g ann prepared]");
    op = send_finish("g", LEDGER_COMMITTED);
    expect("[g ann finishing]");
    finish("g", LEDGER_ROLLED_BACK, OUTCOME_FAILED); /* "it is busy" */
    expect("[g ann finishing]");
    ledger_end(&op, OUTCOME_FAILED);
    expect("[g ann prepared]");
    finish("g", LEDGER_COMMITTED, OUTCOME_SUCCEEDED);
    expect("");
    assert_int_equal(stats().counters[LEDGER_COMMITTED], 1);
    assert_false(ledger_take_event(LEDGER_EVENT_DISK | LEDGER_EVENT_IN_DOUBT));
}

static void
an_identifier_can_be_contested_and_reused(void **state)
{
    (void)state;
    prepare("g", "ann", OUTCOME_SUCCEEDED);
    prepare("g", "bob", OUTCOME_FAILED);
    expect("[g ann prepared]");

    /* The server commits, then prepares anew; the replies are read in the other order. */
    struct ledger_operation again = send_prepare("g", "bob");
    struct ledger_operation commit = send_finish("g", LEDGER_COMMITTED);
    ledger_end(&again, OUTCOME_SUCCEEDED);
    ledger_end(&commit, OUTCOME_SUCCEEDED);
    expect("[g bob prepared]");

    prepare("g", "cyd", OUTCOME_LOST);
    ASK(.gid = "g");
    expect("[g bob prepared]");
}

static void
records_spill_and_are_bounded(void **state)
{
    unsigned capacity = stats().capacity;
    char gid[16];

    (void)state;
    for (unsigned i = 0; i < capacity + LEDGER_MAX_ON_DISK + 3; i++) {
        snprintf(gid, sizeof gid, "%u", i);
        prepare(gid, "ann", OUTCOME_SUCCEEDED);
        assert_int_equal(ledger_take_event(LEDGER_EVENT_DISK),
                         i >= capacity && i < capacity + LEDGER_MAX_ON_DISK);
    }
    assert_int_equal(stats().in_memory, capacity);
    assert_int_equal(stats().on_disk, LEDGER_MAX_ON_DISK);
    assert_int_equal(stats().counters[LEDGER_UNRECORDED], 3);
    finish("0", LEDGER_COMMITTED, OUTCOME_SUCCEEDED);
    prepare("next", "ann", OUTCOME_SUCCEEDED);
    assert_int_equal(stats().in_memory, capacity);
}

static void
a_dead_child_leaves_only_its_own_in_doubt(void **state)
{
    (void)state;
    prepare("a", "ann", OUTCOME_SUCCEEDED);
    prepare("b", "ann", OUTCOME_SUCCEEDED);
    send_finish("b", LEDGER_COMMITTED);
    send_prepare("c", "ann");
    ledger_reclaim(0);
    send_prepare("d", "ann");
    assert_true(ledger_take_event(LEDGER_EVENT_IN_DOUBT));
    expect("[a ann prepared][b ann finishing][c ann in doubt][d ann preparing]");
}

static void
a_child_may_die_at_any_instruction(void **state)
{
    (void)state;
    prepare("kept", "ann", OUTCOME_SUCCEEDED);
    for (int round = 0; round < 40; round++) {
        uint64_t done = stats().counters[LEDGER_COMMITTED];
        pid_t pid = fork();

        assert_true(pid >= 0);
        while (pid == 0) {
            prepare("busy", "bob", OUTCOME_SUCCEEDED);
            finish("busy", LEDGER_COMMITTED, OUTCOME_SUCCEEDED);
        }
        while (stats().counters[LEDGER_COMMITTED] == done)
            usleep(100);
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
        ledger_reclaim(0);
        ledger_reclaim(1);
        while (ASK(.gid = "kept"))
            continue;
        expect("[kept ann prepared]");
    }
}

static void
doubt_lasts_while_the_backend_could_change_the_answer(void **state)
{
    (void)state;
    prepare("g", "ann", OUTCOME_LOST);
    assert_true(ASK(.backend = true));
    expect("[g ann in doubt]");
    assert_false(ASK(.gid = "g", .backend = true));
    expect("[g ann prepared]");

    finish("g", LEDGER_COMMITTED, OUTCOME_LOST);
    assert_true(ASK(.gid = "g", .backend = true));
    expect("[g ann in doubt]");
    assert_false(ASK(.gid = "g"));
    expect("[g ann prepared]");

    finish("g", LEDGER_COMMITTED, OUTCOME_LOST);
    prepare("h", "ann", OUTCOME_LOST);
    ASK(.backend = true);
    expect("[h ann in doubt]");
    ASK(.backend = true, .delay = BACKEND_EXIT_TIMEOUT + SECOND);
    expect("");
}

static void
an_answer_older_than_the_record_is_not_applied(void **state)
{
    (void)state;
    prepare("g", "ann", OUTCOME_SUCCEEDED);
    ASK(.delay = -SECOND);
    expect("[g ann prepared]");
    ASK(.delay = 0);
    expect("");
}

static void
an_unrecorded_xact_is_adopted_at_the_second_listing(void **state)
{
    (void)state;
    assert_true(ASK(.gid = "g", .xid = 1));
    assert_true(ASK(.gid = "g", .xid = 2));
    expect("");
    assert_false(ASK(.gid = "g", .xid = 2));
    expect("[g owner prepared]");

    prepare("g", "ann", OUTCOME_SUCCEEDED);
    ASK(.gid = "g", .xid = 3);
    expect("[g ann prepared]");
    ASK(.gid = "g", .xid = 4);
    ASK(.gid = "g", .xid = 4);
    expect("[g owner prepared]");
}

static void
a_failover_can_lose_what_was_promised(void **state)
{
    (void)state;
    prepare("kept", "ann", OUTCOME_SUCCEEDED);
    prepare("lost", "ann", OUTCOME_SUCCEEDED);
    prepare("never promised", "ann", OUTCOME_LOST);
    prepare("unwanted", "ann", OUTCOME_SUCCEEDED);
    finish("unwanted", LEDGER_ROLLED_BACK, OUTCOME_LOST);
    ASK(.gid = "kept", .node = 1, .backend = true);
    expect("[kept ann prepared][lost ann missing after failover]");

    finish("lost", LEDGER_COMMITTED, OUTCOME_NO_SUCH);
    ASK(.node = 1);
    expect("[lost ann missing after failover]");
    finish("lost", LEDGER_ROLLED_BACK, OUTCOME_NO_SUCH);
    expect("");

    prepare("same address", "ann", OUTCOME_SUCCEEDED);
    ASK(.promotions = 1, .delay = 2 * MISSING_LIFETIME);
    ASK(.promotions = 1, .delay = 3 * MISSING_LIFETIME - SECOND);
    expect("[same address ann missing after failover]");
    ASK(.promotions = 1, .delay = 3 * MISSING_LIFETIME + SECOND);
    expect("");
}

static void
literals_are_plain_ascii(void **state)
{
    struct buf sql = {0};

    (void)state;
    xact_put_literal(&sql, "it's");
    xact_put_literal(&sql, "\\\n\xc3\xa9'");
    assert_string_equal(buf_text(&sql), "'it''s'E'\\x5c\\x0a\\xc3\\xa9'''");
    buf_free(&sql);
}

static const struct ledger_record sample = {
    .xact = {"gid", "db", "user", "::1", "app", 54321, 127, 1700000000123456, XACT_MISSING, false},
    .flags = RECORD_ALL_FLAGS,
    .timeline = 3,
    .xid = UINT32_MAX,
    .backend = 9,
};

static void
a_file_keeps_every_field(void **state)
{
    struct buf file = {0}, records = {0};
    struct error err;

    (void)state;
    ledger_encode(&sample, 1, &file);
    assert_true(ledger_decode(buf_head(&file), buf_len(&file), &records, &err));
    assert_int_equal(buf_len(&records), sizeof sample);

    const struct ledger_record *r = (const void *)buf_head(&records);
    assert_memory_equal(r, &sample, offsetof(struct xact, on_disk));
    assert_memory_equal(&r->flags, &sample.flags, 4 * sizeof(uint32_t));
    buf_free(&file);
    buf_free(&records);
}

static void
refuse(const uint8_t *bytes, size_t len, const char *reason)
{
    struct buf records = {0};
    struct error err;

    assert_false(ledger_decode(bytes, len, &records, &err));
    assert_int_equal(buf_len(&records), 0);
    assert_non_null(strstr(err.message, reason));
    buf_free(&records);
}

static void
any_damage_is_noticed(void **state)
{
    const struct ledger_record two[] = {sample, sample};
    struct buf file = {0};

    (void)state;
    ledger_encode(two, 2, &file);

    uint8_t *bytes = buf_head(&file);
    size_t len = buf_len(&file);
    for (size_t i = 0; i < len; i++) {
        refuse(bytes, i, i < 24 ? "too short" : "checksum");
        bytes[i] ^= 0x10;
        refuse(bytes, len, i < 8 ? "not a state file" : i < 12 ? "version" : "checksum");
        bytes[i] ^= 0x10;
    }
    for (uint8_t count = 1; count <= 3; count += 2) {
        bytes[15] = count;
        XXH64_canonicalFromHash((void *)(bytes + len - 8), XXH64(bytes, len - 8, 0));
        refuse(bytes, len, count == 1 ? "after its last record" : "record 3 of 3");
    }
    buf_free(&file);
}

#define TEST(name) cmocka_unit_test_setup(name, fresh_ledger)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_record_follows_its_statements),
        TEST(an_identifier_can_be_contested_and_reused),
        TEST(records_spill_and_are_bounded),
        TEST(a_dead_child_leaves_only_its_own_in_doubt),
        TEST(a_child_may_die_at_any_instruction),
        TEST(doubt_lasts_while_the_backend_could_change_the_answer),
        TEST(an_answer_older_than_the_record_is_not_applied),
        TEST(an_unrecorded_xact_is_adopted_at_the_second_listing),
        TEST(a_failover_can_lose_what_was_promised),
        TEST(literals_are_plain_ascii),
        TEST(a_file_keeps_every_field),
        TEST(any_damage_is_noticed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
