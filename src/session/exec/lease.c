/* lease.c - beginning and ending conversations, and giving connections back */
#include "session/exec/lease.h"

#include "changes/intents.h"
#include "session/client/client.h"
#include "session/exec/accounting.h"
#include "session/exec/background_lookup.h"

void
lease_set_route(struct client *c, enum run_mode run, enum route_reason reason)
{
    c->lease.run = run;
    c->lease.reason = reason;
}

void
lease_keep(struct client *c, struct server *s)
{
    reply_attach(c, s);
    c->lease.primary = s;
}

void
lease_begin(struct client *c, struct server *s, bool is_primary)
{
    activity_note_loan(s);
    if (s != c->lease.primary)
        accounting_count(c, TRAFFIC_ASSIGNMENTS);
    reply_attach(c, s);
    c->lease.server = s;
    c->lease.since = c->active_at;
    c->lease.reserved = false;
    if (is_primary)
        c->lease.primary = s;
    pipeline_begin(c);
}

void
lease_restore(struct client *c, struct server *s, bool has_sequences)
{
    if (c->identity.replication)
        lease_begin(c, s, true);
    else
        lease_keep(c, s);
    if (has_sequences)
        s->sequence_mark = c->lease.sequence_mark = unique_id();
}

bool
lease_awaits_reply(const struct client *c)
{
    return c->lease.server && pending_head(&c->lease.server->pending);
}

void
lease_note_sequence(struct client *c)
{
    struct server *s = c->lease.server;

    if (s->sequence_mark != c->lease.sequence_mark || !s->traits.used_sequences)
        s->sequence_mark = c->lease.sequence_mark = unique_id();
    s->traits.used_sequences = true;
}

static void
end_transaction(struct client *c)
{
    /* The client's own transaction is elsewhere, and goes on. */
    if (c->lease.run == RUN_STANDALONE)
        return;
    if (c->state.portals.first)
        portals_clear(&c->state.portals);
    detached_portal_forget(c);
    session_settings_end_transaction(&c->state.settings, &c->state.pins);
    if (client_is_held(c))
        session_settings_make_inexact(&c->state.settings);
    transaction_end_plain(c);
    route_forget_writes(&c->route);
    role_commands_end(c);
}

static bool
keeps_primary(const struct client *c)
{
    return c->identity.session_mode || c->identity.dedicated || client_pins(c) || client_is_held(c);
}

void
lease_reserve(struct client *c)
{
    c->lease.server = NULL;
    c->lease.run = RUN_PRIMARY;
    c->lease.reserved = c->lease.primary != NULL;
    c->lease.since = c->active_at;
}

void
lease_end_reservation(struct client *c)
{
    struct server *s = c->lease.primary;

    if (c->lease.reserved && !keeps_primary(c)) {
        c->lease.primary = NULL;
        server_release(s);
    }
    c->lease.reserved = false;
}

static void
end_idle_conversation(struct client *c, struct server *s)
{
    struct lease *lease = &c->lease;

    /* Nothing is owed, so there is nothing left to take back. */
    attempt_end(c, ATTEMPT_ON_STANDBY);
    end_transaction(c);
    if (c->pid_watch.state && (!lease->primary || s == lease->primary))
        pid_watch_note_idle(c);
    lease->server = NULL;
    if (s != lease->primary || !keeps_primary(c)) {
        lease->primary = s == lease->primary ? NULL : lease->primary;
        stream_send(&s->stream);
        server_release(s);
    } else {
        server_set_pinned(s, client_pins(c) && !c->identity.session_mode && !c->identity.dedicated);
    }
    /*
     * We stopped reading the primary's socket during the standby read. Bytes may already be
     * buffered, and no new event will announce them.
     */
    if (lease->primary && (buf_len(&lease->primary->stream.in) > 0 || lease->primary->stream.ended))
        client_advance_later(c);
}

/* Whether it has nothing under way that the end of a transaction would disturb. */
static bool
is_between_units(const struct client *c)
{
    return !c->lease.server && !c->wait.purpose && !c->fast.item && !c->input.owes_ready &&
           c->transaction.state == TRANSACTION_NONE && !c->state.portals.first &&
           c->input.segment_left == 0 && c->input.streamed.left == 0;
}

void
lease_conclude(struct client *c)
{
    struct lease *lease = &c->lease;

    /* A conversation with no messages, for the read-back to see whether the look-up has ended. */
    if (client_is_held(c) && lease->primary && is_between_units(c)) {
        lease->server = lease->primary;
        lease->run = RUN_PRIMARY;
    }

    struct server *s = lease->server;
    if (s && (pending_head(&s->pending) || s->unsynced || s->cancels > 0 || s->reply_left > 0 ||
              c->input.segment_left > 0 || c->input.streamed.left > 0))
        return;
    /* One still stands if the last ReadyForQuery was not the client's own. */
    if (s && s == lease->primary)
        intent_lose(s->traits.slot, WORK_HAS_ENDED);
    /* If the block for local settings has failed to end, releasing closes the connection. */
    if (s && (s->status == 'I' || local_settings_in_block(c))) {
        if (!readback_advance(c))
            return;
        end_idle_conversation(c, s);
    } else if (s == lease->primary) {
        lease->server = NULL;
    }
    if (c->transaction.state == TRANSACTION_FAILED_ELSEWHERE && !lease->server && lease->primary) {
        lease->server = lease->primary;
        lease->run = RUN_PRIMARY;
        transaction_send_abort(c);
    }
}

void
lease_drop(struct client *c, struct server *s)
{
    reply_abandon_all(c, s);
    if (s == c->lease.primary) {
        c->lease.primary = NULL;
        c->lease.reserved = false;
    }
    if (s == c->lease.server) {
        c->lease.server = NULL;
        attempt_lose_server(c);
        fast_path_finish(c, false);
        input_set_segment(c, 0);
        input_transition(c, INPUT_UNBLOCK);
        pipeline_set_unit_started(c, false);
    }
    transaction_follow_server(c);
}

void
lease_drop_with_transaction(struct client *c, struct server *s)
{
    lease_drop(c, s);
    end_transaction(c);
}

static void
give_back(struct client *c, struct server *s)
{
    bool primary = s == c->lease.primary, in_conversation = s == c->lease.server;
    bool busy = pending_head(&s->pending) || s->unsynced || s->reply_left > 0 ||
                (in_conversation && c->input.streamed.left > 0);
    bool has_state = client_pins(c) || readback_is_due(c) || client_lookup_is_due(c);
    bool cached = conf->connection_cache || !c->identity.session_mode || !primary;

    if (primary && client_is_held(c))
        background_lookup_note_departure(c->identity.account, clock_now());
    lease_drop(c, s);
    if (busy)
        server_abandon(s, in_conversation && c->pipeline.only_reads ? WORK_READS : WORK_ANY);
    else if (!cached || (primary && (c->state.pins.held & LASTING_PINS || client_is_held(c))))
        server_close(s);
    else
        server_reset(s, primary && c->identity.session_mode, has_state);
}

void
lease_end_all(struct client *c)
{
    /* Whatever is in flight may yet commit. */
    if (lease_awaits_reply(c) && !c->pipeline.only_reads) {
        role_commands_lose(c);
        client_lookup_commit(c);
    }
    role_commands_end(c);
    if (c->lease.server)
        give_back(c, c->lease.server);
    if (c->lease.primary)
        give_back(c, c->lease.primary);
}
