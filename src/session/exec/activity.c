/* activity.c - keeping a client's card true, and timing its waits and queries by the changes */
#include "cluster/cluster.h"
#include "session/client/client.h"
#include "session/fast/batch_connection.h"
#include "shared/stats.h"

void
activity_open(struct client *c)
{
    struct activity_record *card = c->oversight.card = activity_record_of(c->entry);
    struct client_identity *id = &card->identity;

    activity_write_begin(card);
    card->activity = (struct activity){
        .wait_node = NO_NODE, .slot = NO_SLOT, .kept_slot = NO_SLOT, .since = c->active_at};
    id->connected_at = c->connected_at;
    id->port = c->port;
    id->minor = c->minor;
    id->session_mode = c->session_mode;
    copy_text(id->database, sizeof id->database, c->account->key.database);
    copy_text(id->user, sizeof id->user, c->account->key.user);
    copy_text(id->application, sizeof id->application, c->application);
    copy_text(id->host, sizeof id->host, c->host);
    id->serial = activity_new_serial();
    activity_write_end(card);
}

void
activity_close(struct client *c)
{
    c->oversight.card = NULL;
}

void
activity_note_statement(struct client *c, const char *text, size_t len)
{
    struct activity_record *card = c->oversight.card;
    size_t shown = MIN(len, STATEMENT_SHOWN - 1);

    if (!card)
        return;
    /* Not in the middle of a UTF-8 character. */
    for (int i = 0; i < 3 && shown < len && (text[shown] & 0xc0) == 0x80; i++)
        shown--;
    activity_write_begin(card);
    memmove(card->statement, text, shown); /* a bounded memcpy is inlined as a slow rep movs */
    card->statement[shown] = '\0';
    activity_write_end(card);
}

void
activity_note_loan(const struct server *s)
{
    struct loan_record *record = activity_loans(s->traits.slot);
    uint64_t loans = atomic_load_explicit(&record->loans, memory_order_relaxed);

    if (atomic_load_explicit(&record->born, memory_order_relaxed) != s->traits.born) {
        record->born = s->traits.born;
        record->pid = server_pid(s);
        loans = 0;
    }
    atomic_store_explicit(&record->loans, loans + 1, memory_order_relaxed);
}

static enum activity_state
state_of(const struct client *c)
{
    if (c->phase == PHASE_RELAY)
        return ACTIVITY_REPLICATION;
    if (c->wait.purpose == PURPOSE_UNIT || c->wait.purpose == PURPOSE_LOGIN)
        return c->wait.held ? ACTIVITY_HELD : ACTIVITY_WAITING;
    if (c->phase != PHASE_READY)
        return ACTIVITY_LOGIN;
    if (c->item || (c->server && (pending_head(&c->server->pending) || c->passing.left > 0)))
        return ACTIVITY_ACTIVE;
    return c->server || client_status(c) != 'I' ? ACTIVITY_IN_TRANSACTION : ACTIVITY_IDLE;
}

static bool
is_wait(enum activity_state state)
{
    return state == ACTIVITY_WAITING || state == ACTIVITY_HELD;
}

/* Returns whether a new spell begins now. */
static bool
time_spell(struct client *c, const struct activity *old, enum activity_state state)
{
    uint32_t answered = c->unit - c->readies_owed;
    bool unit_ended = answered != c->oversight.answered;

    c->oversight.answered = answered;
    if (old->state == state ? state != ACTIVITY_ACTIVE || !unit_ended
                            : is_wait(old->state) && is_wait(state))
        return false;
    if (old->state == ACTIVITY_ACTIVE)
        stats_observe(STAT_QUERY_TIME, c->active_at - old->since);
    if (is_wait(old->state))
        stats_observe(STAT_WAIT_TIME, c->active_at - old->since);
    else if (state == ACTIVITY_ACTIVE)
        stats_observe(STAT_WAIT_TIME, 0);
    return true;
}

void
activity_update(struct client *c)
{
    struct activity_record *card = c->oversight.card;

    if (!card)
        return;

    struct activity *a = &card->activity;
    const struct server *s = c->item ? c->item->batch->server : c->server;
    enum activity_state state = state_of(c);
    bool in_block = client_status(c) != 'I';
    bool in_transaction = state == ACTIVITY_ACTIVE || state == ACTIVITY_IN_TRANSACTION || in_block;
    bool new_spell = time_spell(c, a, state);

    activity_write_begin(card);
    a->state = state;
    if (new_spell)
        a->since = c->active_at;
    if (!in_transaction || !a->transaction_since)
        a->transaction_since = in_transaction ? c->active_at : 0;
    a->needs_primary = in_block && !(c->server && c->run == RUN_SNAPSHOT);
    a->pins = client_pins(c);
    a->wait_node = c->wait.waiter.pool ? c->wait.asked : NO_NODE;
    a->slot = s ? s->traits.slot : NO_SLOT;
    a->kept_slot = c->primary ? c->primary->traits.slot : NO_SLOT;
    if (c->oversight.told != c->told) {
        c->oversight.told = c->told;
        copy_text(card->identity.application, NAME_SIZE, c->application);
    }
    activity_write_end(card);
}
