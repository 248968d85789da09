/*
 * link.c - the monitor's session on one node: which question to ask next
 *
 * At least once a second a round of questions brings the node's facts up to date. Its last question
 * repeats the role, so facts are never handed on from either side of a promotion.
 */
#include "monitor/watch.h"

#include <string.h>

#include "shared/registry.h"

#define ROUND_PERIOD SECOND
#define URGENT_PERIOD (100 * MSEC)
#define SETTLING_TIME (10 * SECOND)
#define TWIN_PERIOD (5 * SECOND)
#define STALL_TIME (2 * SECOND)
#define DEFAULT_SR_PERIOD (10 * SECOND)

#define FIRST_ROUND                                                                                \
    (QUERY_BIT(QUERY_SETUP) | QUERY_BIT(QUERY_ROLE) | QUERY_BIT(QUERY_IDENTITY) |                  \
     QUERY_BIT(QUERY_SYSTEM) | QUERY_BIT(QUERY_PRIMARY_TIMELINE) | QUERY_BIT(QUERY_SENDERS))
#define EVERY_ROUND                                                                                \
    (QUERY_BIT(QUERY_STANDBY_TIMELINE) | QUERY_BIT(QUERY_RECEIVER) | QUERY_BIT(QUERY_LOCKS) |      \
     QUERY_BIT(QUERY_POSITIONS))

static struct watch *
watch_of(struct pq *pq)
{
    return CONTAINER_OF(pq, struct watch, link.pq);
}

void
link_close(struct watch *w)
{
    struct link *l = &w->link;

    pq_close(&l->pq);
    pq_close(&w->twin.pq);
    timer_stop(&l->round);
    timer_stop(&l->stall);
    timer_stop(&l->retry);
    l->due = 0;
    l->in_round = false;
    l->opened = 0;
}

static void
lose_contact(struct watch *w)
{
    w->replay = (struct replay){0}; /* a standby that restarts may replay its WAL again */
    evidence_contact(w->state, CONTACT_LOST);
    health_check_soon(w);
    monitor_reconsider();
}

static void
on_stall(struct timer *t)
{
    lose_contact(CONTAINER_OF(t, struct watch, link.stall));
}

static void
on_round_timer(struct timer *t)
{
    link_survey(CONTAINER_OF(t, struct watch, link.round));
}

static usec_t
round_period(const struct watch *w)
{
    const struct node_state *n = w->state;
    bool settling = n->standing != STANDING_PRIMARY && n->standing != STANDING_FOLLOWER &&
                    clock_now() - w->link.opened < SETTLING_TIME;
    usec_t health_period = watch_config(w)->health_check_period;
    usec_t period = conf->sr_check_period ? MIN(conf->sr_check_period, ROUND_PERIOD) : ROUND_PERIOD;

    if (n->facts.role != ROLE_STANDBY)
        return topology.hold == HOLD_RIVAL ? MIN(period, URGENT_PERIOD) : period;
    if (topology.primary == NO_NODE || settling)
        return MIN(period, URGENT_PERIOD);
    /* Twice in a check period, so that writes are held within one period of its promotion. */
    return (health_period ? MIN(period, health_period) : period) / 2;
}

/* Positions will now be this process's, so no read may use a connection to the one before. */
static void
take_other_process(struct watch *w)
{
    struct node_state *n = w->state;

    w->replay = (struct replay){0};
    if (n->facts.role == ROLE_STANDBY && n->facts.started && !n->several &&
        w->id != topology.primary)
        evidence_other_process(n);
}

static void
end_round(struct watch *w)
{
    struct link *l = &w->link;
    bool first = l->opened == 0;

    l->in_round = false;
    l->survey.facts.has_positions =
        l->survey.page_size > 0 && !((l->unsupported | l->failing) & QUERY_BIT(QUERY_POSITIONS));
    if (l->survey.facts.started != w->state->facts.started)
        take_other_process(w);
    evidence_survey(w->state, &l->survey.facts);
    l->facts_expire = l->sent + MONITOR_LEASE;
    health_answered(w);
    w->details.max_connections = l->survey.max_connections;
    if (first) {
        l->opened = clock_now();
        login_succeeded(w);
        w->twin.verified = false;
        twin_check(w);
    }
    timer_start(&l->round, round_period(w), on_round_timer);
    monitor_reconsider();
}

static bool
worth_asking(const struct watch *w, enum query query)
{
    const struct link *l = &w->link;

    if (query == QUERY_LOCKS && w->id != topology.primary)
        return false;
    return survey_applies(query, l->survey.facts.role) &&
           !((l->unsupported | l->failing) & QUERY_BIT(query));
}

static void
ask_next(struct watch *w)
{
    struct link *l = &w->link;

    while (l->pq.logged_in && !l->pq.busy && l->due) {
        enum query query = (enum query)__builtin_ctz(l->due);

        l->due &= ~QUERY_BIT(query);
        if (query == QUERY_POSITIONS && !worth_asking(w, query))
            query = QUERY_ROLE;
        else if (!worth_asking(w, query))
            continue;
        l->running = query;
        l->sent = clock_now();
        timer_start(&l->stall, STALL_TIME, on_stall);
        pq_send(&l->pq, survey_sql(query, l->survey.facts.role));
    }
}

void
link_ask(struct watch *w, enum query query)
{
    if (w->link.opened == 0)
        return;
    w->link.due |= QUERY_BIT(query) | (w->link.in_round ? QUERY_BIT(QUERY_POSITIONS) : 0);
    ask_next(w);
}

static void
begin_round(struct watch *w, unsigned extra)
{
    w->link.in_round = true;
    w->link.due |= EVERY_ROUND | extra;
    ask_next(w);
}

void
link_survey(struct watch *w)
{
    struct link *l = &w->link;
    usec_t now = clock_now();
    unsigned extra = 0;

    if (l->opened == 0 || l->in_round)
        return;
    if (now >= l->next_sr_check) {
        l->next_sr_check =
            now + (conf->sr_check_period ? conf->sr_check_period : DEFAULT_SR_PERIOD);
        extra = l->failing | QUERY_BIT(QUERY_SENDERS);
        l->failing = 0;
        publish_log_delay(w);
    }
    if (now - w->twin.checked >= TWIN_PERIOD)
        twin_check(w);
    begin_round(w, extra);
}

static void
take_senders(const PGresult *result)
{
    for (int i = 0; i < topology.count; i++) {
        struct watch *w = watches[i];
        const char *name;

        if (!w)
            continue;
        name = *watch_config(w)->application_name ? watch_config(w)->application_name
                                                  : w->link.survey.cluster_name;
        w->details.replication_state[0] = w->details.sync_state[0] = '\0';
        for (int row = 0; row < PQntuples(result) && i != topology.primary; row++) {
            if (strcmp(PQgetvalue(result, row, 0), *name ? name : "walreceiver") != 0)
                continue;
            copy_text(w->details.replication_state, sizeof w->details.replication_state,
                      PQgetvalue(result, row, 1));
            copy_text(w->details.sync_state, sizeof w->details.sync_state,
                      PQgetvalue(result, row, 2));
        }
    }
    monitor_reconsider();
}

static void
on_closed(struct pq *pq, const struct error *err)
{
    struct watch *w = watch_of(pq);
    bool was_open = w->link.opened != 0;

    link_close(w);
    if (!was_open) {
        login_failed(w, err);
        return;
    }
    log_at(LEVEL_LOG, "the monitor lost its connection to node %d: %s", w->id, err->message);
    lose_contact(w);
    if (pq->timed_out && watch_config(w)->health_check_timeout > 0)
        health_unreachable(w, err->message);
}

/* A function that is missing or forbidden stays so; other errors are tried again later. */
static void
note_refusal(struct watch *w, const PGresult *result)
{
    struct link *l = &w->link;
    const char *code = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    struct error err;

    error_set(&err, code ? code : "", "%s", message ? message : "unexpected result");
    if (l->running == QUERY_ROLE) {
        on_closed(&l->pq, &err);
        return;
    }
    /* A conflict with recovery or a cancel says nothing about the question. */
    if (strncmp(err.sqlstate, "40", 2) == 0 || strncmp(err.sqlstate, "57", 2) == 0) {
        l->due |= QUERY_BIT(l->running);
        return;
    }
    if (!code || strncmp(code, "42", 2) == 0 || strncmp(code, "0A", 2) == 0) {
        l->unsupported |= QUERY_BIT(l->running);
        log_at(LEVEL_LOG, "node %d refuses one of the monitor's queries: %s", w->id, err.message);
    } else {
        l->failing |= QUERY_BIT(l->running);
        log_debug("a monitor query failed on node %d: %s", w->id, err.message);
    }
    if (l->running == QUERY_POSITIONS)
        begin_round(w, 0);
}

/* The role is as it was: that ends a round, unless more of its questions are still to come. */
static void
take_role_again(struct watch *w, bool with_positions)
{
    struct link *l = &w->link;

    if (l->in_round && (l->due & ~QUERY_BIT(QUERY_POSITIONS)))
        return;
    if (l->in_round)
        end_round(w);
    if (w->state->contact != CONTACT_SURVEYED)
        link_survey(w); /* it had stalled */
    else if (with_positions && w->state->facts.has_positions)
        sampler_take(w);
}

static void
on_result(struct pq *pq, const PGresult *result)
{
    struct watch *w = watch_of(pq);
    struct link *l = &w->link;
    enum query query = l->running;
    enum node_role role = l->survey.facts.role;

    timer_stop(&l->stall);
    if (!survey_read(&l->survey, query, result)) {
        note_refusal(w, result);
    } else if (role != ROLE_UNKNOWN && role != l->survey.facts.role) {
        l->survey.facts = (struct server_facts){.role = l->survey.facts.role};
        l->unsupported = l->failing = 0;
        begin_round(w, FIRST_ROUND);
    } else if (query == QUERY_SENDERS) {
        if (w->id == topology.primary)
            take_senders(result);
    } else if (query == QUERY_LOCKS) {
        for (int row = 0; row < PQntuples(result); row++)
            registry_retire(PQgetvalue(result, row, 0));
        if (login_give_way(w, result))
            return;
    } else if (query == QUERY_POSITIONS || query == QUERY_ROLE) {
        take_role_again(w, query == QUERY_POSITIONS);
    }
    ask_next(w);
}

static void
on_ready(struct pq *pq)
{
    struct watch *w = watch_of(pq);
    struct link *l = &w->link;

    l->survey = (struct survey){.facts.receiver = RECEIVER_UNKNOWN};
    l->unsupported = l->failing = 0;
    l->next_sr_check = clock_now() + ROUND_PERIOD;
    begin_round(w, FIRST_ROUND);
}

const struct pq_handler link_handler = {on_ready, on_result, on_closed};
