/*
 * recover.c - failures that the client need not see
 *
 * What has been sent is kept in the replay buffer for as long as sending it again is certain to be
 * safe: reads on a standby, and anything behind a preamble that the server has not yet accepted.
 * Recovering means putting those bytes back at the head of the client's input.
 */
#include "cluster/cluster.h"
#include "session/fast/fast_path.h"
#include "shared/stats.h"

#define PREAMBLE_ATTEMPTS 3
/* Each attempt costs a standby a connection, and the cause may be no more than its lag. */
#define STANDBY_PAUSE SECOND

void
recover_hold(struct client *c)
{
    stream_hold(&c->stream);
    c->saw_result = false;
    c->attempt = c->attempt == UINT32_MAX ? 1 : c->attempt + 1;
}

void
recover_arm(struct client *c)
{
    c->retryable = true;
    recover_hold(c);
}

void
recover_forget(struct client *c)
{
    c->retryable = false;
    c->unit_bytes = 0;
    buf_free(&c->replay);
    stream_release(&c->stream);
    if (c->early.opening)
        transaction_forget_deferred(c);
}

void
recover_unit_done(struct client *c, uint32_t bytes)
{
    if (!c->retryable)
        return;
    buf_consume(&c->replay, bytes);
    if (buf_len(&c->replay) > 0 || c->segment_left > 0)
        recover_hold(c);
    else
        recover_forget(c);
}

/* The caller disposes of the server. */
static void
rewind_input(struct client *c, struct server *s)
{
    bool was_holding = c->stream.holding;

    lease_drop(c, s);
    stream_take_back(&c->stream);
    if (was_holding)
        names_drop(&c->names, c->attempt);
    buf_prepend(&c->stream.in, buf_head(&c->replay), buf_len(&c->replay));
    c->early.opening = false;
    recover_forget(c);
    detached_portal_forget(c);
    c->failing = SKIP_NOTHING;
    c->leaving = false;
    client_advance_later(c);
}

static void
retry_on_primary(struct client *c, struct server *s, bool usable)
{
    unsigned owed = c->readies_owed + s->unsynced;

    stats_count_retry(s->node);
    rewind_input(c, s);
    c->retried = true;
    if (!usable) {
        server_close(s);
        return;
    }
    if (s->unsynced)
        put_empty(&s->stream.out, 'S');
    s->unsynced = false;
    server_drain(s, owed);
}

void
recover_retry(struct client *c)
{
    /* Later units would hold the connection while they ran, or waited for a lock, for nobody. */
    retry_on_primary(c, c->server, c->readies_owed <= 1);
}

void
recover_suspect(struct client *c, const struct sql_facts *facts)
{
    /* With two candidates, or a second failure, nothing has been learned. */
    if (!facts || c->suspect)
        c->suspect_cleared = c->refused_as_write;
    else
        c->suspect = sql_facts_ref(facts);
}

void
recover_end_retry(struct client *c)
{
    if (c->suspect && !c->suspect_cleared)
        route_remember_write(&c->route, c->suspect);
    sql_facts_unref(c->suspect);
    c->suspect = NULL;
    c->refused_as_write = c->suspect_cleared = false;
}

static void
recover_from_preamble(struct client *c, struct server *s, const struct message *m)
{
    bool on_primary = s == c->primary;
    bool had_state = on_primary && (client_pins(c) || readback_is_due(c));
    struct error err;

    error_set(&err, error_field(m, 'C'), "could not restore the session on node %d: %s", s->node,
              error_field(m, 'M'));
    c->retried |= !on_primary;
    if (!on_primary)
        c->no_standby_before = c->active_at + STANDBY_PAUSE;
    rewind_input(c, s);
    server_close(s);
    if (c->phase == PHASE_LOGIN) {
        login_go_dedicated(c);
    } else if (had_state || (on_primary && ++c->preamble_failures >= PREAMBLE_ATTEMPTS)) {
        client_fatal(c, &err);
    } else if (c->cancelled && buf_len(&c->stream.in) > 0) {
        error_set(&err, SQLSTATE_QUERY_CANCELED, "canceling statement due to user request");
        dispatch_fail(c, &err, "");
    }
}

/* The server skips to the Sync, which nobody is told of, and then the client's own bytes run. */
static void
undo_promotion(struct client *c)
{
    struct pending *entries = pending_head(&c->server->pending);

    for (size_t i = 0; i < pending_count(&c->server->pending); i++) {
        entries[i].fate = FATE_HIDE;
        entries[i].amount = 0;
    }
    fast_path_finish(c, false);
    stream_take_back(&c->stream);
    buf_prepend(&c->stream.in, buf_head(&c->replay), buf_len(&c->replay));
    recover_forget(c);
    detached_portal_forget(c);
    c->alone = true;
    c->leaving = false;
}

/* A changed result type shares its code with what a standby cannot do. */
static bool
is_refusal_to_write(const struct message *m)
{
    const char *sqlstate = error_field(m, 'C');

    return strcmp(sqlstate, "25006") == 0 ||
           (strcmp(sqlstate, "0A000") == 0 &&
            strcmp(error_field(m, 'R'), "RevalidateCachedQuery") != 0);
}

bool
recover_from_error(struct client *c, const struct pending *entry, const struct message *m)
{
    const char *sqlstate = error_field(m, 'C');
    /* Running it again would double the time that the client agreed to wait. */
    bool timed_out =
        strcmp(sqlstate, SQLSTATE_QUERY_CANCELED) == 0 || strcmp(sqlstate, "55P03") == 0;

    if (entry->effect == EFFECT_PREAMBLE) {
        recover_from_preamble(c, c->server, m);
        return true;
    }
    if (c->timing.promoted) {
        bool nothing_done = c->only_reads || (entry->kind != 'E' && entry->kind != 'S');

        auto_prepare_failed(c->timing.promotion, c->server);
        if (c->stream.holding && nothing_done && !c->cancelled && !timed_out)
            undo_promotion(c);
    }
    if (!c->retryable || !c->stream.holding || c->cancelled || timed_out ||
        entry->fate == FATE_HIDE)
        return false;
    c->refused_as_write = is_refusal_to_write(m);
    recover_retry(c);
    return true;
}

static void
describe_loss(const struct server *s, const struct message *fatal, struct error *err)
{
    error_set(err, SQLSTATE_CONNECTION_FAILURE, "lost the connection to node %d: %s", s->node,
              fatal                  ? error_field(fatal, 'M')
              : server_is_cut_off(s) ? "the node is down or has been replaced"
                                     : stream_failure(&s->stream));
}

/* Part of a read's result has been passed on. That unit fails, and later ones start afresh. */
static void
fail_standby_unit(struct client *c, struct server *s, const struct message *fatal)
{
    const struct pending *end = pending_head(&s->pending);
    struct error err;

    while (end && (end->amount == 0 || (end->kind != 'S' && end->kind != 'Q')))
        end = end == pending_tail(&s->pending) ? NULL : end + 1;

    bool owes_ready = end && end->fate == FATE_FORWARD;
    buf_consume(&c->replay, end ? end->amount : buf_len(&c->replay));
    describe_loss(s, fatal, &err);
    copy_text(err.sqlstate, sizeof err.sqlstate, SQLSTATE_SERIALIZATION_FAILURE);
    error_hint(&err, "Run the statement again.");
    rewind_input(c, s);
    server_close(s);
    put_error(&c->stream.out, "ERROR", &err);
    reply_buffer_flush(c);
    transaction_fail(c);
    c->failing = owes_ready ? SKIP_NOTHING : SKIP_TO_SYNC;
    c->owes_ready = owes_ready;
    c->barrier = true;
}

static void
end_with(struct client *c, struct server *s, const struct message *fatal)
{
    struct error err;

    if (fatal && fatal->have == fatal->size) {
        stream_release(&c->stream);
        buf_append(&c->stream.out, fatal->bytes, fatal->size);
        client_close(c);
        return;
    }
    describe_loss(s, fatal, &err);
    if (s == c->primary && !c->only_reads && pending_head(&s->pending))
        error_detail(&err, "The statement in flight may or may not have been committed.");
    client_fatal(c, &err);
}

/* Whether the client has nothing on this connection that a new one would lack. */
static bool
is_dispensable(const struct client *c, const struct server *s)
{
    const struct pending *oldest = pending_head(&s->pending);
    bool in_use = s == c->server && (c->unit_started || c->passing.left > 0);

    for (size_t i = 0; i < pending_count(&s->pending); i++)
        in_use |= oldest[i].fate == FATE_FORWARD;
    return s->status == 'I' && !in_use && !c->dedicated && !client_pins(c) && !readback_is_due(c);
}

/* The server cannot know of reads that ran elsewhere, or of a BEGIN that is held back. */
static bool
is_wrongly_timed_out(const struct client *c, const struct message *fatal)
{
    return strcmp(error_field(fatal, 'C'), SQLSTATE_IDLE_SESSION_TIMEOUT) == 0 &&
           (c->run != RUN_PRIMARY || c->early.begin);
}

static void
lose_primary(struct client *c, struct server *s, const struct message *fatal)
{
    bool terminated = fatal && strcmp(error_field(fatal, 'C'), SQLSTATE_ADMIN_SHUTDOWN) == 0;

    if (!is_dispensable(c, s) || (fatal && !terminated && !is_wrongly_timed_out(c, fatal))) {
        end_with(c, s, fatal);
        return;
    }

    /* A shutdown and pg_terminate_backend() end a connection with the same words. */
    bool inquest = terminated && c->session_mode && !c->server && c->segment_left == 0;
    if (inquest) {
        buf_append(&c->inquest.farewell, fatal->bytes, fatal->have);
        c->inquest.postmaster = s->traits.postmaster;
    }
    readback_abandon(c);
    if (s == c->server)
        rewind_input(c, s);
    else
        lease_drop(c, s);
    server_close(s);
    if (inquest)
        lease_acquire(c, PURPOSE_TERMINATION_CHECK, NO_NODE);
}

void
termination_check_done(struct client *c, struct server *s)
{
    bool server_stayed = s && s->traits.postmaster == c->inquest.postmaster;

    if (s)
        server_close(s);
    if (server_stayed) {
        buf_append(&c->stream.out, buf_head(&c->inquest.farewell), buf_len(&c->inquest.farewell));
        client_close(c);
    }
    buf_free(&c->inquest.farewell);
}

void
recover_from_loss(struct client *c, struct server *s, const struct message *fatal)
{
    s->spoiled = true;
    cluster_report_failure(s->node);
    if (fatal)
        stats_count_error(s->node, error_field(fatal, 'V')[0] == 'P' ? STAT_PANIC : STAT_FATAL);
    if (c->phase == PHASE_LOGIN) {
        login_try_again(c);
    } else if (s == c->primary) {
        lose_primary(c, s, fatal);
    } else if (c->retryable && c->stream.holding && !c->cancelled) {
        route_avoid(s->node);
        retry_on_primary(c, s, false);
    } else if (c->run == RUN_SNAPSHOT || s->reply_left > 0) {
        end_with(c, s, fatal);
    } else if (c->retryable) {
        fail_standby_unit(c, s, fatal);
    } else {
        lease_drop(c, s);
        server_close(s);
    }
}
