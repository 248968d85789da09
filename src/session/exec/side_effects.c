/*
 * side_effects.c - what is noted when a statement is sent
 *
 * All of it errs on the safe side, so it does no harm if the statement then fails or is skipped.
 */
#include <strings.h>

#include "base/text.h"
#include "config/config.h"
#include "session/client/client.h"
#include "shared/stats.h"

#define MISSED_LIMIT 1024
#define LOGGED_TEXT_LIMIT 3000

void
effects_touch(struct client *c, const char *name, bool reset)
{
    bool per_transaction =
        strncasecmp(name, "transaction_", 12) == 0 && strcasecmp(name, "transaction_timeout") != 0;

    if (strcasecmp(name, "seed") == 0)
        c->pins |= PIN_LASTING;
    else if (settings_size(c->touched) > SETTINGS_LIMIT)
        c->pins |= PIN_OPAQUE;
    else if (!per_transaction)
        settings_change(&c->touched, name, reset ? "reset" : "set");
    if (strcasecmp(name, "session_authorization") == 0)
        settings_change(&c->touched, "role", "set");
}

static void
note_missed(struct client *c, const struct sql_facts *facts)
{
    const struct sql_facts *const *known = (const void *)buf_head(&c->missed);
    size_t count = buf_len(&c->missed) / sizeof(void *);

    for (size_t i = count; i > 0; i--) {
        if (known[i - 1] == facts)
            return;
    }
    if (count < MISSED_LIMIT) {
        sql_facts_ref(facts);
        buf_append(&c->missed, (const void *)&facts, sizeof(void *));
    } else if (facts->function_count > 0) {
        c->pins |= PIN_OPAQUE;
    }
}

static bool
is_plain_dml(enum sql_kind kind)
{
    return kind == SQL_READ || kind == SQL_INSERT || kind == SQL_UPDATE || kind == SQL_DELETE;
}

static bool
is_inert(const struct sql_facts *facts)
{
    return facts->kind == SQL_EMPTY || facts->kind == SQL_BEGIN || facts->kind == SQL_COMMIT ||
           facts->kind == SQL_ROLLBACK;
}

/* These use no sequence, and fail before anything else runs unless they stand alone. */
static bool
finishes_prepared(const struct sql_facts *facts)
{
    return facts->step_count > 0 && facts->steps[0].statement == 0 &&
           (facts->steps[0].action == STEP_COMMIT_PREPARED ||
            facts->steps[0].action == STEP_ROLLBACK_PREPARED);
}

bool
side_effects_hide_settings(const struct verdict *v)
{
    /* A temporary table is the other usual home of a session's variables. */
    return v->sets_locally || v->pins & (PIN_OPAQUE | PIN_TEMP);
}

static void
note_setting_step(struct client *c)
{
    c->settings_moving = true;
    plan_cache_settings_change(c);
}

static void
note_verdict(struct client *c, const struct sql_facts *facts, const struct verdict *v)
{
    struct server *s = c->server;

    if (v->missed)
        note_missed(c, facts);
    if (facts->flags & (SQL_SETS_LOCALLY | SQL_SETS_MODES) || v->sets_locally ||
        v->pins & PIN_OPAQUE)
        c->settings_moving = true;
    if (facts->flags & SQL_SETS_LOCALLY || side_effects_hide_settings(v) ||
        (v->missed && facts->function_count > 0))
        plan_cache_settings_change(c);
    if (v->read)
        return;
    c->only_reads = false;
    /* In a pipeline, one transaction can follow another with no idle moment between them. */
    c->plain_transaction &= facts->kind != SQL_BEGIN;
    if (is_inert(facts))
        return;
    route_note_writes(&c->route, facts, v);
    c->pins |= v->pins;
    c->check_pins |= v->pins || v->may_unpin || facts->flags & SQL_MAY_UNPIN ||
                     (c->pins & PIN_TEMP && !is_plain_dml(facts->kind));
    role_commands_send_unnamed(c, facts, v);
    c->plain_transaction &= is_plain_dml(facts->kind) && !v->pins && !v->missed;
    if (!v->advances_sequence || finishes_prepared(facts) || s != c->primary)
        return;
    if (s->sequence_mark != c->sequence_mark || !s->traits.used_sequences)
        s->sequence_mark = c->sequence_mark = unique_id();
    s->traits.used_sequences = true;
}

static void
note_facts(struct client *c, const struct sql_facts *facts, const char *text, size_t len,
           struct verdict *v)
{
    route_classify(&c->route, facts, text, len, v);
    note_verdict(c, facts, v);
}

/* The facts of what an EXECUTE runs, which an earlier statement of the same text may prepare. */
static const struct sql_facts *
executed_facts(struct client *c, const struct sql_facts *facts, uint32_t step, const char *text)
{
    const char *name = facts->steps[step].name;

    while (step-- > 0) {
        const struct sql_step *earlier = &facts->steps[step];

        if (earlier->action == STEP_PREPARE && strcmp(earlier->name, name) == 0)
            return utility_prepared_facts(c, earlier, text);
    }

    const struct statement *st = names_view(&c->names, name, c->unit).statement;
    return st ? sql_facts_ref(st->facts) : sql_facts_unknown();
}

static void
note_execute(struct client *c, const struct sql_facts *executed)
{
    struct verdict v;

    note_facts(c, executed, "", 0, &v);
    for (uint32_t i = 0; i < executed->step_count; i++) {
        if (step_is_role_command(&executed->steps[i])) {
            role_commands_send_unknown(c);
            continue;
        }
        note_setting_step(c);
        if (executed->steps[i].action == STEP_SET && executed->steps[i].name)
            effects_touch(c, executed->steps[i].name, false);
        else
            c->pins |= PIN_OPAQUE;
        /* A chain is not followed, so its end may write anything. */
        if (executed->steps[i].action == STEP_EXECUTE)
            note_facts(c, sql_facts_unknown(), "", 0, &v);
    }
    sql_facts_unref(executed);
}

static enum stat_kind
stat_kind_of(const struct sql_facts *facts)
{
    switch (facts->kind) {
    case SQL_READ:
        return STAT_SELECT;
    case SQL_INSERT:
        return STAT_INSERT;
    case SQL_UPDATE:
        return STAT_UPDATE;
    case SQL_DELETE:
        return STAT_DELETE;
    case SQL_DDL:
        return STAT_DDL;
    default:
        return STAT_OTHER;
    }
}

static int
logged_length(const char *text, size_t len)
{
    return (int)length_before_password(text, MIN(len, LOGGED_TEXT_LIMIT));
}

void
statement_log(struct client *c, const char *text, size_t len)
{
    activity_note_statement(c, text, len);
    if (SESSION_SETTING(c, log_statement))
        log_about(LEVEL_LOG, &c->subject, "statement: %.*s", logged_length(text, len), text);
}

void
statement_log_sent(struct client *c, const struct server *s, const struct sql_facts *facts,
                   enum route_reason reason, const char *text, size_t len)
{
    int shown = (int)MIN(len, LOGGED_TEXT_LIMIT);

    stats_count(s->node, stat_kind_of(facts), (int)reason);
    statement_log(c, text, len);
    if (SESSION_SETTING(c, log_per_node_statement))
        log_about(LEVEL_LOG, &c->subject,
                  "DB node id: %d backend pid: %u reason: %s statement: %.*s", s->node,
                  server_pid(s), route_reason_name(reason), logged_length(text, len), text);
    if (SESSION_SETTING(c, notice_per_node_statement) && s->reply_left == 0) {
        struct error notice;

        error_set(&notice, "00000", "DB node id: %d statement: %.*s", s->node, shown, text);
        error_detail(&notice, "Reason: %s.", route_reason_text(reason));
        put_error(&c->stream.out, "NOTICE", &notice);
    }
}

void
side_effects_note(struct client *c, const struct sql_facts *facts, const char *text, size_t len)
{
    const struct sql_facts *counted = facts;
    struct verdict v;

    /* A batch repeats one write, and noting it again within a unit would change nothing. */
    if (facts->id == c->last_write.facts && c->unit == c->last_write.unit) {
        statement_log_sent(c, c->server, facts, REASON_WRITE, text, len);
        return;
    }
    if (facts->kind == SQL_EXECUTE) {
        const struct statement *st = names_view(&c->names, facts->steps[0].name, c->unit).statement;

        counted = st ? st->facts : facts;
        lookahead_classify(c, facts, text, len, &v);
        note_verdict(c, facts, &v);
    } else {
        note_facts(c, facts, text, len, &v);
    }
    for (uint32_t i = 0; i < facts->step_count; i++) {
        if (facts->steps[i].action == STEP_EXECUTE)
            note_execute(c, executed_facts(c, facts, i, text));
        else if (facts->steps[i].action <= STEP_RESET_ALL)
            note_setting_step(c);
    }

    if (c->refused_as_write && counted->kind == SQL_READ) {
        /* It has just shown that it is not the read that it seems. */
        v.read = false;
        note_verdict(c, counted, &v);
        recover_suspect(c, counted);
    }
    c->last_write.facts =
        v.reason == REASON_WRITE && is_plain_dml(facts->kind) && facts->step_count == 0 ? facts->id
                                                                                        : 0;
    c->last_write.unit = c->unit;
    statement_log_sent(c, c->server, counted, v.reason == REASON_BALANCED ? c->reason : v.reason,
                       text, len);
}

bool
side_effects_need_primary(struct client *c, const struct sql_facts *facts, const char *text,
                          size_t len, struct error *err)
{
    struct verdict v;

    lookahead_classify(c, facts, text, len, &v);
    if (!v.pins && !v.primary_only && v.reason != REASON_UNLOGGED_TABLE)
        return false;
    c->account->snapshots_need_primary = true;
    error_set(err, SQLSTATE_SERIALIZATION_FAILURE,
              "this read-only transaction began on a standby, and the statement needs the primary");
    error_hint(err, "Retry the transaction: it will run on the primary.");
    return true;
}
