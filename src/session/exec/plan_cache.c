/* plan_cache.c - when a connection's cached plans must be discarded */
#include "session/exec/plan_cache.h"

#include "changes/commits.h"
#include "changes/relcache.h"
#include "session/client/client.h"

static const char discard_plans[] = "DISCARD PLANS";

static uint64_t
planner_of(struct client *c)
{
    if (!c->plan_cache.planner)
        c->plan_cache.planner = unique_id();
    return c->plan_cache.planner;
}

static bool
belong_to_others(const struct client *c)
{
    const struct server *s = c->lease.server;

    return s->traits.plans == PLANS_PRIVATE && (!s->planner || s->planner != c->plan_cache.planner);
}

uint32_t
plan_cache_generation(const struct client *c)
{
    return relcache_generation(client_database(c)) +
           (uint32_t)commits_latest_shared(client_cluster(c));
}

void
plan_cache_begin_lease(struct client *c)
{
    c->plan_cache.discard_sent = false;
    c->plan_cache.has_queried &= c->lease.server->status != 'I';
}

bool
plan_cache_is_discarding(const struct client *c)
{
    const struct server *s = c->lease.server;

    return belong_to_others(c) || (s->traits.plans == PLANS_NONE && s->prepared.discards > 0);
}

bool
plan_cache_is_foreign(const struct client *c)
{
    const struct server *s = c->lease.server;

    return s->traits.plans != PLANS_NONE && (s->settings != c->state.settings.current ||
                                             s->traits.settings_unknown || belong_to_others(c));
}

void
plan_cache_preamble_sent(struct client *c)
{
    c->lease.server->traits.plans = PLANS_NONE;
    c->lease.server->prepared.discards++;
}

void
plan_cache_settings_change(struct client *c)
{
    struct server *s = c->lease.server;

    if (s->traits.plans == PLANS_NONE)
        s->planner = planner_of(c);
    else if (s->planner != c->plan_cache.planner)
        s->planner = 0;
    s->traits.plans = PLANS_PRIVATE;
}

static bool
discards_in_its_text(const struct sql_facts *facts)
{
    for (uint32_t i = 0; i < facts->step_count; i++) {
        if (facts->steps[i].action == STEP_BEFORE_PLANS)
            return true;
    }
    return false;
}

/*
 * In a failed transaction DISCARD fails too, and the server would skip the ROLLBACK behind it. None
 * is needed there: a setting has changed only if the discard that went before it succeeded.
 */
static bool
may_end_failure(const struct client *c, const struct sql_facts *facts)
{
    bool failed = c->lease.server->status == 'E' && c->pipeline.readies_owed == 0;
    bool inert = !(facts->flags & (SQL_USES_PLANS | SQL_SETS_LOCALLY | SQL_UNPARSED)) &&
                 facts->step_count == 0 && !facts->pins;

    return facts->kind == SQL_ROLLBACK || (failed && inert);
}

/*
 * DISCARD takes a snapshot, and makes what follows it in a unit part of a pipeline. So it is sent
 * only before a statement that takes a snapshot itself and may be part of a transaction, or once
 * the transaction has run such a one. That may have left a portal or a deferred trigger, which
 * could run under a new setting with no further statement.
 */
void
plan_cache_protect(struct client *c, const struct sql_facts *facts, bool is_query)
{
    struct plan_cache *state = &c->plan_cache;
    struct server *s = c->lease.server;

    if (!belong_to_others(c) || !(facts->flags & SQL_USES_PLANS || state->has_queried) ||
        discards_in_its_text(facts) || may_end_failure(c, facts) ||
        (state->discard_sent && state->discard_unit == c->pipeline.unit))
        return;
    /*
     * A Query of our own cannot make the server skip the client's, as a failed Execute would. But
     * it would commit the implicit transaction of a unit that is under way.
     */
    if (is_query && (!c->pipeline.unit_started || s->status == 'E'))
        pipeline_query_own(c, discard_plans, REPLY_DISCARD_PLANS);
    else
        pipeline_run_own(c, discard_plans, OWN_NAME, FATE_ASSIST, REPLY_DISCARD_PLANS);
    s->prepared.discards++;
    state->discard_sent = true;
    state->discard_unit = c->pipeline.unit;
}

void
plan_cache_use(struct client *c, const struct sql_facts *facts, bool is_query)
{
    struct server *s = c->lease.server;

    plan_cache_protect(c, facts, is_query);
    if (facts->flags & (SQL_BOUNDS_TRANSACTION | SQL_MAY_COMMIT | SQL_UNPARSED))
        c->plan_cache.has_queried = false;
    else if (facts->flags & SQL_USES_PLANS)
        c->plan_cache.has_queried = true;
    if (s->traits.plans == PLANS_NONE) {
        s->traits.plans = PLANS_COMMON;
        s->planner = planner_of(c);
    } else if (s->planner != c->plan_cache.planner) {
        s->planner = 0;
    }
}

/* Its outcome is not followed, so the next statement discards them once more. */
void
plan_cache_put_discard(struct client *c, struct buf *sql)
{
    if (!belong_to_others(c))
        return;
    buf_printf(sql, "%s", discard_plans);
    c->lease.server->prepared.discards++;
}

void
plan_cache_discarded(struct client *c)
{
    c->lease.server->planner = planner_of(c);
}

bool
plan_cache_is_common(const struct server *s)
{
    return s->traits.plans != PLANS_PRIVATE;
}

void
plan_cache_share(struct server *s)
{
    s->traits.plans = PLANS_COMMON;
    s->planner = 0;
}

void
plan_cache_disown(struct server *s)
{
    s->planner = 0;
}

void
plan_cache_claim(struct client *c, struct server *s)
{
    s->planner = planner_of(c);
}
