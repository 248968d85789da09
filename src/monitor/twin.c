/*
 * twin.c - notices one address in front of several servers
 *
 * A position read from one of them says nothing about the one that a child reaches. If the server
 * does not see itself at the address that was dialled, something stands between; then further
 * connections are made, and the start times of the servers that they reach are compared.
 */
#include "monitor/watch.h"

#include <string.h>

#define TWINS_AT_FIRST 4
#define TWINS_PER_CHECK 2
#define AGREEMENTS_TO_FORGET 20

static const struct pq_handler handler;

static bool
reached_directly(const struct watch *w)
{
    const struct survey *s = &w->link.survey;
    char dialled[NUMERIC_HOST_SIZE];

    if (w->state->address.address.ss_family == AF_UNIX)
        return s->own_port == 0;
    return s->own_port == w->state->port &&
           strcmp(s->own_host, numeric_host(&w->state->address, dialled, sizeof dialled)) == 0;
}

static void
next_twin(struct watch *w)
{
    pq_close(&w->twin.pq);
    if (w->twin.left-- > 0) {
        login_open(w, &w->twin.pq, &handler);
        return;
    }
    w->twin.verified = true;
    monitor_republish();
}

void
twin_check(struct watch *w)
{
    if (w->twin.pq.conn)
        return;
    w->twin.checked = clock_now();
    if (reached_directly(w) || !w->state->facts.started || (w->state->several && !w->twin.verified))
        w->twin.left = 0;
    else
        w->twin.left = w->twin.verified ? TWINS_PER_CHECK : TWINS_AT_FIRST;
    next_twin(w);
}

static void
on_ready(struct pq *pq)
{
    pq_send(pq, survey_sql(QUERY_IDENTITY, ROLE_UNKNOWN));
}

static void
on_result(struct pq *pq, const PGresult *result)
{
    struct watch *w = CONTAINER_OF(pq, struct watch, twin.pq);
    struct survey other = {0};

    if (!survey_read(&other, QUERY_IDENTITY, result)) {
        next_twin(w);
    } else if (other.facts.started == w->state->facts.started) {
        if (w->state->several && ++w->twin.agreed >= AGREEMENTS_TO_FORGET) {
            log_at(LEVEL_LOG, "the address of node %d leads to one server again", w->id);
            w->state->several = false;
            monitor_reconsider();
        }
        next_twin(w);
    } else {
        if (!w->state->several)
            log_at(LEVEL_WARNING,
                   "the address of node %d leads to several servers, so its position is unknown",
                   w->id);
        w->state->several = true;
        w->twin.agreed = 0;
        /* The address may rather have been turned to another server: see what children see. */
        login_again(w);
        monitor_reconsider();
    }
}

static void
on_closed(struct pq *pq, const struct error *err)
{
    struct watch *w = CONTAINER_OF(pq, struct watch, twin.pq);

    log_debug("a second connection to node %d failed: %s", w->id, err->message);
    w->twin.left = 0;
    next_twin(w);
}

static const struct pq_handler handler = {on_ready, on_result, on_closed};
