/* attempt.c - the one way of taking work back, to run it again */
#include "session/exec/attempt.h"

#include "session/client/client.h"
#include "session/exec/accounting.h"

bool
attempt_has(const struct client *c, enum attempt_policy policy)
{
    return c->attempt.policies & policy;
}

/* Output from before the mark is let go. Statement names made after it carry its serial. */
static void
set_mark(struct client *c)
{
    struct attempt *a = &c->attempt;

    output_hold(c);
    a->has_result = false;
    a->serial = a->serial == UINT32_MAX ? 1 : a->serial + 1;
}

void
attempt_begin(struct client *c, enum attempt_policy policy)
{
    struct attempt *a = &c->attempt;

    /* A preamble's replies are hidden, and nothing is answered before them, so it needs no mark. */
    if (policy == ATTEMPT_BEHIND_PREAMBLE)
        a->preambles_owed++;
    else if (policy != ATTEMPT_AUTO_PREPARED || !attempt_has(c, ATTEMPT_ON_STANDBY))
        set_mark(c);
    if (policy == ATTEMPT_BATCHED)
        input_move_out(c, &a->input);
    a->policies |= policy;
}

void
attempt_end_all(struct client *c)
{
    struct attempt *a = &c->attempt;

    a->policies = a->preambles_owed = 0;
    a->unit_bytes = 0;
    buf_free(&a->input);
    output_release(c);
    accounting_keep(c);
    transaction_confirm_opening(c);
}

void
attempt_end(struct client *c, enum attempt_policy policy)
{
    struct attempt *a = &c->attempt;

    if (!attempt_has(c, policy) || (policy == ATTEMPT_BEHIND_PREAMBLE && --a->preambles_owed > 0))
        return;
    a->policies &= (uint8_t)~policy;
    if (a->policies == 0)
        attempt_end_all(c);
}

void
attempt_lose_server(struct client *c)
{
    c->attempt.policies &= (uint8_t) ~(ATTEMPT_BEHIND_PREAMBLE | ATTEMPT_AUTO_PREPARED);
    c->attempt.preambles_owed = 0;
}

void
attempt_record(struct client *c, const uint8_t *message, size_t len)
{
    if (c->attempt.policies == 0)
        return;
    buf_append(&c->attempt.input, message, len);
    c->attempt.unit_bytes += (uint32_t)len;
}

uint32_t
attempt_end_unit(struct client *c)
{
    uint32_t len = c->attempt.unit_bytes;

    c->attempt.unit_bytes = 0;
    return len;
}

void
attempt_unit_done(struct client *c, uint32_t len)
{
    if (!attempt_has(c, ATTEMPT_ON_STANDBY))
        return;
    buf_consume(&c->attempt.input, len);
    /* Between segments, what follows the last unit is only copy messages, which were dropped. */
    if (buf_len(&c->attempt.input) > c->attempt.unit_bytes || c->input.segment_left > 0)
        set_mark(c);
    else
        attempt_end(c, ATTEMPT_ON_STANDBY);
}

void
attempt_drop_input(struct client *c, size_t len)
{
    buf_consume(&c->attempt.input, len);
}

void
attempt_note_result(struct client *c)
{
    c->attempt.has_result = true;
}

void
attempt_release_result(struct client *c)
{
    /* A batch releases its reply whole, and applies a limit of its own. */
    if (c->attempt.has_result && !attempt_has(c, ATTEMPT_BATCHED))
        output_release(c);
}

void
attempt_take_back(struct client *c, enum rerun how)
{
    if (output_is_held(c))
        names_drop(&c->state.names, c->attempt.serial);
    output_take_back(c);
    if (client_fills_cache(c))
        cache_fill_restart(c);
    accounting_take_back(c);
    input_put_back(c, &c->attempt.input);
    transaction_take_back(c);
    detached_portal_take_back(c);
    attempt_end_all(c);
    attempt_set_rerun(c, how);
}

void
attempt_set_rerun(struct client *c, enum rerun how)
{
    c->attempt.next_on_primary |= how == RERUN_ON_PRIMARY;
    c->attempt.next_ordinary |= how == RERUN_ORDINARY;
    c->attempt.next_after_dry_run |= how == RERUN_AFTER_DRY_RUN;
}

void
attempt_clear_rerun(struct client *c, enum rerun how)
{
    c->attempt.next_on_primary &= how != RERUN_ON_PRIMARY;
    c->attempt.next_ordinary &= how != RERUN_ORDINARY;
    c->attempt.next_after_dry_run &= how != RERUN_AFTER_DRY_RUN;
}

void
attempt_free(struct client *c)
{
    buf_free(&c->attempt.input);
}
