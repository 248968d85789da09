/*
 * health.c - whether a node is alive, and at which of its addresses
 *
 * A node is alive if it answers a new connection (knock.c) and the monitor's session gets answers
 * or a clear refusal. Either can fail a check, and a node that has failed must pass both again.
 *
 * A node that fails is tried often, so that its return is seen at once. Only failures that are
 * health_check_retry_delay apart count towards its death, however often children complain.
 */
#include "monitor/watch.h"

#include <errno.h>
#include <string.h>

#define CHECK_SPACING (50 * MSEC)
#define URGENT_PERIOD (200 * MSEC)
#define DEAD_PERIOD SECOND

static void on_timer(struct timer *t);

static void
cancel_knocks(struct health *h)
{
    for (int i = 0; i < MAX_ADDRESSES; i++)
        knock_cancel(&h->knocks[i]);
    h->knocking = 0;
}

static void
schedule(struct watch *w)
{
    struct health *h = &w->health;
    const struct node_config *c = watch_config(w);
    usec_t now = clock_now(), wait = h->counted + c->health_check_period - now;

    if (h->again)
        wait = CHECK_SPACING;
    else if (w->state->liveness == LIVENESS_UNKNOWN ||
             (w->state->liveness == LIVENESS_SUSPECT && h->accepting && w->link.pq.conn))
        wait = URGENT_PERIOD; /* the login that is under way decides */
    else if (w->state->liveness == LIVENESS_SUSPECT)
        wait = MIN(h->counted + c->health_check_retry_delay - now, URGENT_PERIOD);
    else if (w->state->liveness == LIVENESS_DEAD)
        wait = topology.primary == NO_NODE || topology.lone ? URGENT_PERIOD : DEAD_PERIOD;
    else if (c->health_check_period == 0)
        return;
    timer_start(&h->timer, MAX(wait, MSEC), on_timer);
}

static void
count_check(struct watch *w, bool succeeded)
{
    struct health_stats *s = &w->details.health;
    uint32_t retries = (uint32_t)w->health.failures - !succeeded;
    usec_t took = clock_now() - w->health.began;

    s->min_duration = s->succeeded + s->failed ? MIN(s->min_duration, took) : took;
    s->max_duration = MAX(s->max_duration, took);
    s->total_duration += took;
    s->retries += retries;
    s->max_retries = MAX(s->max_retries, retries);
    s->total++;
    s->last = time(NULL);
    if (succeeded) {
        s->succeeded++;
        s->last_succeeded = s->last;
    } else {
        s->failed++;
        s->last_failed = s->last;
    }
    w->health.failures = 0;
}

static bool
period_elapsed(const struct watch *w)
{
    usec_t period = watch_config(w)->health_check_period;

    return period > 0 && clock_now() - w->health.counted >= period;
}

static void
move(struct watch *w, const struct node_address *address)
{
    char text[NUMERIC_HOST_SIZE];

    if (w->state->address.len > 0)
        log_at(LEVEL_LOG, "node %d has moved to %s", w->id,
               numeric_host(address, text, sizeof text));
    link_close(w);
    login_reset(w);
    evidence_address(w->state, address);
}

static void
pass_check(struct watch *w)
{
    if (w->state->liveness != LIVENESS_ALIVE || period_elapsed(w)) {
        count_check(w, true);
        w->health.counted = clock_now();
    }
    evidence_liveness(w->state, LIVENESS_ALIVE);
    schedule(w);
    monitor_reconsider();
}

void
health_answered(struct watch *w)
{
    if (w->health.accepting && w->state->liveness != LIVENESS_ALIVE)
        pass_check(w);
}

static void
take_accepted(struct watch *w, const struct node_address *address)
{
    bool alive = w->state->liveness == LIVENESS_ALIVE;

    w->health.accepting = true;
    if (!address_equal(address, &w->state->address))
        move(w, address);
    else if (!alive)
        login_reset(w);
    login_consider(w);
    if (alive) {
        pass_check(w);
        return;
    }
    link_survey(w);
    schedule(w);
    monitor_reconsider();
}

static void
count_failure(struct watch *w, const char *why)
{
    struct health *h = &w->health;
    bool expected = conf->failover_on_backend_shutdown && w->link.pq.shutdown_announced;
    int allowed = expected ? h->failures : watch_config(w)->health_check_max_retries;

    h->counted = clock_now();
    h->failures++;
    log_at(LEVEL_WARNING, "health check of node %d failed (%d of %lld): %s", w->id, h->failures,
           allowed + 1LL, why);
    if (!w->link.pq.logged_in)
        evidence_contact(w->state, CONTACT_UNAVAILABLE);
    if (h->failures <= allowed) {
        evidence_liveness(w->state, LIVENESS_SUSPECT);
        return;
    }
    count_check(w, false);
    link_close(w);
    evidence_liveness(w->state, LIVENESS_DEAD);
}

void
health_unreachable(struct watch *w, const char *why)
{
    struct health *h = &w->health;
    struct health_stats *s = &w->details.health;

    if (w->state->liveness != LIVENESS_DEAD) {
        if (h->failures == 0 ||
            clock_now() - h->counted >= watch_config(w)->health_check_retry_delay)
            count_failure(w, why);
    } else if (period_elapsed(w)) {
        /* Pgpool-II does not check a node that is down, and counts that as a skip. */
        h->counted = clock_now();
        s->total++;
        s->skipped++;
        s->last = s->last_skipped = time(NULL);
    }
    schedule(w);
    monitor_reconsider();
}

static void on_knock(struct knock *k, int failure);

static void
knock_at(struct watch *w, const struct node_address *address)
{
    struct knock *k = &w->health.knocks[w->health.knocking++];

    k->address = *address;
    k->owner = w;
    k->done = on_knock;
    knock_start(k, watch_config(w)->connect_timeout, watch_config(w)->health_check_timeout);
}

/* The address in use is preferred while the name leads to it; after that, the name's others. */
static void
knock_at_choice(struct watch *w)
{
    struct health *h = &w->health;
    const struct node_address *current = &w->state->address;
    bool named = h->address_count == 0;

    for (int i = 0; i < h->address_count; i++)
        named = named || address_equal(&h->addresses[i], current);
    if (named != h->second_choice) {
        if (current->len > 0)
            knock_at(w, current);
        return;
    }
    for (int i = 0; i < h->address_count; i++)
        if (!address_equal(&h->addresses[i], current))
            knock_at(w, &h->addresses[i]);
}

/* These say nothing about the node. */
static bool
our_own_fault(int failure)
{
    return failure == EMFILE || failure == ENFILE || failure == ENOMEM || failure == ENOBUFS;
}

static void
on_knock(struct knock *k, int failure)
{
    struct watch *w = k->owner;
    struct health *h = &w->health;

    /* A Unix socket whose queue is full gives EAGAIN: a server is listening. */
    if (failure == 0 || (failure == EAGAIN && w->state->liveness == LIVENESS_ALIVE)) {
        cancel_knocks(h);
        take_accepted(w, &k->address);
        return;
    }
    if (--h->knocking > 0)
        return;
    if (!h->second_choice) {
        h->second_choice = true;
        knock_at_choice(w);
        if (h->knocking > 0)
            return;
    }
    if (our_own_fault(failure)) {
        log_at(LEVEL_WARNING, "could not check node %d: %s", w->id, strerror(failure));
        timer_start(&h->timer, SECOND, on_timer);
        return;
    }
    h->accepting = false;
    /* With an address to try, a child can give its client the real error. */
    if (w->state->address.len == 0)
        evidence_address(w->state, &h->addresses[0]);
    health_unreachable(w, strerror(failure));
    names_look_up(w);
}

static void
on_timer(struct timer *t)
{
    struct watch *w = CONTAINER_OF(t, struct watch, health.timer);
    struct health *h = &w->health;

    h->again = h->second_choice = false;
    h->began = clock_now();
    knock_at_choice(w);
    if (h->knocking == 0)
        names_look_up(w);
}

void
health_check_soon(struct watch *w)
{
    struct health *h = &w->health;

    if (h->knocking > 0)
        h->again = true;
    else
        timer_start(&h->timer, h->began + CHECK_SPACING - clock_now(), on_timer);
}

void
health_stop(struct watch *w)
{
    cancel_knocks(&w->health);
    timer_stop(&w->health.timer);
}
