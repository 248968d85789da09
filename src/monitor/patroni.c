/*
 * patroni.c - the monitor's questions to Patroni's REST API
 *
 * Any agent can list the members, but only a member's own agent is believed about whether it leads:
 * the leader key in etcd outlives an agent that has died, and with it the only thing that would
 * stop its server before another is promoted. The agent's word counts from when it was asked.
 */
#include "monitor/patroni.h"

#include <stdio.h>
#include <stdlib.h>

#include "monitor/member_store.h"
#include "monitor/watch.h"
#include "net/http_client.h"

#define STATUS_PERIOD (500 * MSEC)
#define URGENT_PERIOD (100 * MSEC)
#define LIST_PERIOD (2 * SECOND)
#define LIST_RETRY (200 * MSEC)
#define LIST_TIMEOUT (3 * SECOND)
#define FIRST_LEASE (2 * SECOND) /* until the cluster's ttl is known */
#define PAUSE_WORD_LIFETIME (3 * SECOND)
#define LOOK_UP_RETRY (5 * SECOND)

struct agent {
    int member;
    struct http_request request;
    struct timer timer;
    usec_t asked, answered;
    char address[INET6_ADDRSTRLEN]; /* where it last answered */
    usec_t next_look_up;            /* after one has failed, that address is used until then */
    bool paused, complained, unmatched;
};

/* Asks for /cluster and then /config. */
static struct {
    struct http_request request;
    struct timer timer;
    size_t source; /* a place in patroni_endpoints, or beyond that a member's id */
    char url[AGENT_URL_SIZE];
    size_t failures;
    int skipped;
} listing;

static struct members known;
static struct agent *agents[MAX_NODES]; /* by member; NULL for one that has left */
static usec_t lease = FIRST_LEASE;

static void
ask(struct http_request *request, const char *agent, const char *address, const char *path,
    usec_t timeout, http_callback *done)
{
    const struct patroni_config *c = &conf->patroni;
    char url[AGENT_URL_SIZE + NAME_SIZE];

    snprintf(url, sizeof url, "%s%s", agent, path);
    http_get(request, url,
             &(struct http_options){timeout, c->authorities, c->certificate, c->key, address},
             done);
}

static bool
may_ask(const struct member *m)
{
    return m->left == 0 && (!conf->patroni.https_only || starts_with(m->agent, "https:"));
}

static int
member_of(int node)
{
    const struct watch *w = node == NO_NODE ? NULL : watches[node];
    char address[NUMERIC_HOST_SIZE] = "";

    if (!w)
        return NO_MEMBER;
    if (w->state->address.len > 0)
        numeric_host(&w->state->address, address, sizeof address);
    return members_find(&known, watch_config(w), address, !conf->patroni.discovers);
}

static void
describe_failure(const struct http_request *request, long status, struct error *err)
{
    if (status == 0)
        error_set(err, "", "%s", request->failure);
    else
        error_set(err, "", "its HTTP status is %ld", status);
}

/* Agents may be stopped during a pause, so the last word stands while none answers. */
static void
judge_pause(usec_t now)
{
    int answers = 0, paused = 0;

    for (int id = 0; id < known.count; id++) {
        if (!agents[id] || !agents[id]->answered ||
            now - agents[id]->answered > PAUSE_WORD_LIFETIME)
            continue;
        answers++;
        paused += agents[id]->paused;
    }
    if (answers == 0 || (paused == answers) == (topology.patroni == PATRONI_PAUSED))
        return;
    evidence_patroni_pause(&topology, paused == answers);
    log_at(LEVEL_LOG, paused == answers ? "Patroni is paused, so the servers' own roles decide"
                                        : "Patroni is no longer paused");
}

static void
warn_of_unmatched_leader(const struct member *m)
{
    struct error err;

    error_set(&err, "", "Patroni's leader \"%s\" (%s:%d) is none of the configured nodes", m->name,
              m->host, m->port);
    error_hint(&err, "Add it, or set its node's backend_application_name to the member's name.");
    log_failure(LEVEL_ERROR, NULL, &err);
}

static void
take_status(struct agent *a, const struct agent_status *status)
{
    struct leader_claim claim = {.timeline = status->timeline, .system_id = status->system_id};
    bool unmatched = status->leader && !conf->patroni.discovers;

    claim.until = status->leader ? a->asked + lease : 0;
    for (int node = 0; node < topology.count; node++) {
        if (member_of(node) != a->member)
            continue;
        evidence_leader(&topology.nodes[node], claim, a->asked);
        unmatched = false;
    }
    if (unmatched && !a->unmatched)
        warn_of_unmatched_leader(&known.items[a->member]);
    if (a->complained)
        log_at(LEVEL_LOG, "the Patroni agent of \"%s\" answers again", known.items[a->member].name);
    a->unmatched = unmatched;
    a->complained = false;
    a->paused = status->paused;
    a->answered = clock_now();
    judge_pause(a->answered);
}

static void on_agent_timer(struct timer *t);

static void
on_status(struct http_request *request, long http_status)
{
    struct agent *a = CONTAINER_OF(request, struct agent, request);
    const struct member *m = &known.items[a->member];
    struct agent_status status;
    struct error err;

    /* As with the servers' names, a failed look-up changes nothing. */
    if (request->unresolved && a->address[0] && a->asked >= a->next_look_up) {
        a->next_look_up = clock_now() + LOOK_UP_RETRY;
        on_agent_timer(&a->timer);
        return;
    }
    describe_failure(request, http_status, &err);
    if (http_status && agent_parse_status(http_status, buf_text(&request->body),
                                          buf_len(&request->body), &status, &err)) {
        copy_text(a->address, sizeof a->address, request->address);
        take_status(a, &status);
    } else if (!a->complained) {
        a->complained = true;
        log_at(LEVEL_WARNING, "no usable answer from the Patroni agent of \"%s\" at %s: %s",
               m->name, m->agent, err.message);
    }
    timer_start(&a->timer,
                MIN(topology.primary == NO_NODE ? URGENT_PERIOD : STATUS_PERIOD, lease / 4),
                on_agent_timer);
    monitor_reconsider();
}

/* Half the lease, so that one lost request does not hold writes up. */
static void
on_agent_timer(struct timer *t)
{
    struct agent *a = CONTAINER_OF(t, struct agent, timer);

    a->asked = clock_now();
    ask(&a->request, known.items[a->member].agent, a->asked < a->next_look_up ? a->address : "",
        "/primary", lease / 2, on_status);
}

static void
stop_agent(int id)
{
    if (!agents[id])
        return;
    http_cancel(&agents[id]->request);
    timer_stop(&agents[id]->timer);
    free(agents[id]);
    agents[id] = NULL;
}

static void
follow_members(void)
{
    for (int id = 0; id < known.count; id++) {
        if (!may_ask(&known.items[id])) {
            stop_agent(id);
        } else if (!agents[id]) {
            agents[id] = xcalloc(1, sizeof *agents[id]);
            agents[id]->member = id;
            on_agent_timer(&agents[id]->timer);
        }
    }
    for (int node = 0; node < topology.count; node++) {
        int member = member_of(node);

        evidence_tags(&topology.nodes[node],
                      member != NO_MEMBER && known.items[member].noloadbalance);
    }
    monitor_reconsider();
}

static void
announce_member(int id, const struct member *old, const struct member *m)
{
    if (m->left) {
        log_at(LEVEL_LOG, "Patroni no longer lists the member \"%s\"", m->name);
    } else if (!may_ask(m)) {
        log_at(LEVEL_WARNING,
               "the Patroni member \"%s\" is not asked at %s, since patroni_endpoints uses HTTPS",
               m->name, m->agent);
    } else if (old->left || old->port != m->port || strcmp(old->host, m->host) != 0) {
        if (conf->patroni.discovers)
            log_at(LEVEL_LOG, "node %d is the Patroni member \"%s\" (%s:%d)", id, m->name, m->host,
                   m->port);
        else
            log_at(LEVEL_LOG, "Patroni lists the member \"%s\" (%s:%d)", m->name, m->host, m->port);
    }
}

static void
take_list(const struct members *listed)
{
    bool deposed[MAX_NODES] = {0};
    struct retention keep = {topology.patroni == PATRONI_PAUSED, member_of(topology.incumbent),
                             deposed};
    struct members *old = memcpy(xmalloc(sizeof known), &known, sizeof known);
    bool changed = false;

    /* Others may still write to such a server, so its alarm must stand. */
    for (int node = 0; node < topology.count; node++) {
        int member = member_of(node);

        if (member != NO_MEMBER && topology.nodes[node].standing == STANDING_STALE_PRIMARY)
            deposed[member] = true;
    }
    members_merge(&known, listed, keep);
    for (int id = 0; id < known.count; id++) {
        if (memcmp(&old->items[id], &known.items[id], sizeof known.items[id]) == 0)
            continue;
        changed = true;
        announce_member(id, &old->items[id], &known.items[id]);
        /* An answer that is on its way may be from another server's agent. */
        stop_agent(id);
    }
    free(old);
    if (changed)
        member_store_write(&known);
    follow_members();
}

static void on_list_timer(struct timer *t);

static void
on_config(struct http_request *request, long status)
{
    struct error err;

    if (status == 200 &&
        !agent_parse_lease(buf_text(&request->body), buf_len(&request->body), &lease, &err))
        log_debug("Patroni's configuration cannot be read: %s", err.message);
    timer_start(&listing.timer, LIST_PERIOD, on_list_timer);
}

/* Members are asked only when no endpoint answers: an old address may lead to another cluster. */
static void
try_next_source(const char *why)
{
    size_t endpoints = conf->patroni.agents.count, sources = endpoints;

    for (int id = 0; id < known.count; id++)
        sources += agents[id] != NULL;
    log_debug("could not list Patroni's members at %s: %s", listing.url, why);
    if (++listing.failures == sources)
        log_at(LEVEL_WARNING, "no Patroni agent lists the members; the last one tried was %s: %s",
               listing.url, why);
    do
        listing.source = (listing.source + 1) % (endpoints + (size_t)known.count);
    while (listing.source >= endpoints && !agents[listing.source - endpoints]);
    timer_start(&listing.timer, listing.failures < sources ? 0 : LIST_RETRY, on_list_timer);
}

static void
on_list(struct http_request *request, long status)
{
    struct members *listed = xmalloc(sizeof *listed);
    struct error err;
    int skipped;

    describe_failure(request, status, &err);
    if (status != 200 || !members_parse_cluster(buf_text(&request->body), buf_len(&request->body),
                                                listed, &skipped, &err)) {
        try_next_source(err.message);
    } else {
        if (skipped > listing.skipped)
            log_at(LEVEL_WARNING, "%d of Patroni's members give no usable name or address",
                   skipped);
        listing.skipped = skipped;
        listing.failures = 0;
        if (listing.source >= conf->patroni.agents.count)
            listing.source = 0;
        take_list(listed);
        ask(request, listing.url, "", "/config", LIST_TIMEOUT, on_config);
    }
    free(listed);
}

static void
on_list_timer(struct timer *t)
{
    const struct string_list *endpoints = &conf->patroni.agents;

    (void)t;
    copy_text(listing.url, sizeof listing.url,
              listing.source < endpoints->count
                  ? endpoints->items[listing.source]
                  : known.items[listing.source - endpoints->count].agent);
    ask(&listing.request, listing.url, "", "/cluster", LIST_TIMEOUT, on_list);
}

static void
stop_asking(void)
{
    http_cancel(&listing.request);
    timer_stop(&listing.timer);
    for (int id = 0; id < MAX_NODES; id++)
        stop_agent(id);
}

void
patroni_reload(void)
{
    if (conf->patroni.agents.count == 0) {
        stop_asking();
        return;
    }
    member_store_read(&known);
    follow_members();
    /* A node that has just been added need not wait a whole period for its agent's word. */
    for (int id = 0; id < known.count; id++)
        if (agents[id] && timer_running(&agents[id]->timer))
            timer_start(&agents[id]->timer, 0, on_agent_timer);
    listing.source = listing.failures = 0;
    timer_stop(&listing.timer);
    on_list_timer(&listing.timer);
}

void
patroni_save(void)
{
    if (conf->patroni.agents.count > 0 && known.count > 0)
        member_store_save(&known);
}

void
patroni_stop(void)
{
    stop_asking();
    http_client_stop();
}
