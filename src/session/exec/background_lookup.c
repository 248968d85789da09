/* background_lookup.c - getting a spare connection, and running one look-up on it */
#include "session/exec/background_lookup.h"

#include <stdlib.h>

#include "base/log.h"
#include "cluster/cluster.h"
#include "session/exec/catalog_query.h"
#include "session/exec/pending_commits.h"

#define MAX_JOBS 64
#define ROW_LIMIT (256 * 1024)
/* How long a full pool may take to hand over an idle connection from another child. */
#define FULL_POOL_WAIT (5 * MSEC)
#define LOGIN_LIMIT SECOND
#define QUERY_LIMIT (10 * SECOND) /* for a server that does not even report its timeout */
#define NO_CONNECTION_TIME (100 * MSEC)
#define URGENT_DEPARTURES 4

enum job_state {
    JOB_CONNECTING,
    JOB_RUNNING,
    JOB_GIVING_WAY, /* a cancel has been sent */
    /* These two hold nothing, and last until the timer ends the job. */
    JOB_PAUSED,
    JOB_NO_CONNECTION,
};

struct job {
    LIST_ENTRY(job) link;
    enum job_state state;
    struct account *account; /* a reference */
    struct lookup *lookup;
    struct waiter waiter;
    struct server *server;
    struct internal_query query;
    struct timer timer;
    enum catalog_timeout timeout;
    usec_t waited;       /* as in its request */
    usec_t since;        /* when it began to run */
    usec_t wanted_since; /* when a client began to wait for its connection, or 0 */
};

static LIST_HEAD(, job) jobs;
static unsigned job_count;

static void on_timer(struct timer *t);

static void
set_state(struct job *job, enum job_state state, usec_t limit)
{
    static const char *const names[] = {"connecting", "running", "giving way", "paused",
                                        "without a connection"};

    log_at(LEVEL_DEBUG, "the look-up in database \"%s\" is %s", job->account->key.database,
           names[state]);
    job->state = state;
    timer_start(&job->timer, limit, on_timer);
}

static void
release_all(struct job *job)
{
    pool_leave(&job->waiter);
    if (job->server) {
        pending_disown(&job->server->pending);
        server_abandon(job->server, WORK_READS);
    }
    if (job->lookup)
        lookup_free(job->lookup);
    job->server = NULL;
    job->lookup = NULL;
}

static void
end_job(struct job *job)
{
    release_all(job);
    timer_stop(&job->timer);
    LIST_REMOVE(job, link);
    job_count--;
    account_put(job->account);
    free(job);
}

static void
give_up(struct job *job)
{
    release_all(job);
    set_state(job, JOB_NO_CONNECTION, NO_CONNECTION_TIME);
}

void
background_lookup_note_departure(struct account *account, usec_t now)
{
    if (now - account->held_departures.last > LOOKUP_URGENT)
        account->held_departures.count = 0;
    account->held_departures.count++;
    account->held_departures.last = now;
}

/*
 * Clients that log in for one query never wait long themselves. But each costs the next a server
 * login, and giving way to those would keep the names unknown for as long as such clients come.
 */
bool
lookup_is_urgent(const struct account *account, usec_t waited, usec_t now)
{
    return waited > LOOKUP_URGENT || (account->held_departures.count >= URGENT_DEPARTURES &&
                                      now - account->held_departures.last <= LOOKUP_URGENT);
}

static bool
is_urgent(const struct job *job)
{
    return lookup_is_urgent(job->account, job->waited, clock_now());
}

static void
watch_running(struct job *job, usec_t now)
{
    if (!server_is_wanted(job->server))
        job->wanted_since = 0;
    else if (!job->wanted_since)
        job->wanted_since = now;

    if (now - job->since > QUERY_LIMIT) {
        give_up(job);
    } else if (job->wanted_since && now - job->wanted_since >= LOOKUP_GRACE && !is_urgent(job)) {
        server_cancel(job->server, -1);
        set_state(job, JOB_GIVING_WAY, QUERY_LIMIT);
    } else {
        timer_start(&job->timer, LOOKUP_POLL, on_timer);
    }
}

static void
on_timer(struct timer *t)
{
    struct job *job = CONTAINER_OF(t, struct job, timer);
    usec_t now = clock_now();

    if (job->state == JOB_PAUSED || job->state == JOB_NO_CONNECTION)
        end_job(job);
    else if (job->state == JOB_RUNNING)
        watch_running(job, now);
    else if (job->state == JOB_GIVING_WAY || (pool_is_full(&job->waiter) && !is_urgent(job)) ||
             now - job->waiter.since > LOGIN_LIMIT)
        give_up(job);
    else
        timer_start(t, FULL_POOL_WAIT, on_timer);
}

static void
take_row(struct internal_query *q, struct reader *row, unsigned columns)
{
    catalog_lookup_row(CONTAINER_OF(q, struct job, query)->lookup, row, columns);
}

static void
take_error(struct internal_query *q, const struct message *m)
{
    struct job *job = CONTAINER_OF(q, struct job, query);

    job->timeout = catalog_timeout_of(m, job->state == JOB_GIVING_WAY);
}

static enum read_step
end_query(struct internal_query *q, struct server *s)
{
    struct job *job = CONTAINER_OF(q, struct job, query);

    catalog_lookup_end(job->lookup, q->failed, job->timeout, job->waited > LOOKUP_OVERDUE);
    pending_commits_resolve(job->account);
    job->lookup = NULL;
    job->server = NULL;
    server_release(s);
    if (job->timeout == TIMEOUT_NONE)
        end_job(job);
    else
        set_state(job, JOB_PAUSED, LOOKUP_PAUSE);
    return READ_GONE;
}

static void
lose(struct server *s, enum loss loss, const struct message *m)
{
    (void)loss;
    (void)m;
    cluster_report_failure(s->node);
    for (struct job *job = LIST_FIRST(&jobs); job; job = LIST_NEXT(job, link)) {
        if (job->server == s) {
            give_up(job);
            return;
        }
    }
}

static const struct reply_handler handler = {
    .owner = OWNER_QUERY, .whole_limit = ROW_LIMIT, .lost = lose};

static void
on_connection(struct waiter *w, struct server *s, const struct refusal *why)
{
    struct job *job = CONTAINER_OF(w, struct job, waiter);

    (void)why;
    if (!s) {
        give_up(job);
        return;
    }
    /* A client may have begun to wait meanwhile. */
    if ((server_is_wanted(s) && !is_urgent(job)) ||
        s->node != cluster_primary(job->account->key.cluster)) {
        server_release(s);
        give_up(job);
        return;
    }
    job->server = s;
    s->handler = &handler;
    s->stream.handler = backend_on_input;
    job->query = (struct internal_query){.row = take_row, .error = take_error, .done = end_query};
    catalog_lookup_send(&job->query, s, job->lookup);
    stream_send(&s->stream);
    job->since = clock_now();
    set_state(job, JOB_RUNNING, LOOKUP_POLL);
}

bool
background_lookup_request(const struct lookup_request *request)
{
    struct account *account = request->account;
    int node = cluster_primary(account->key.cluster);
    struct error err;

    for (const struct job *job = LIST_FIRST(&jobs); job; job = LIST_NEXT(job, link)) {
        if (job->account == account)
            return job->state != JOB_NO_CONNECTION &&
                   (job->state != JOB_CONNECTING || !pool_is_full(&job->waiter));
    }
    if (request->pool_wanted || node == NO_NODE || job_count == MAX_JOBS)
        return false;

    struct lookup *lookup = lookup_create(account->database, request->facts, request->count);
    if (!lookup)
        return true; /* somebody else has claimed the names */

    struct job *job = xmalloc(sizeof *job);
    *job = (struct job){.account = account_ref(account),
                        .lookup = lookup,
                        .waiter = {.done = on_connection,
                                   .since = clock_now(),
                                   .session_mode = request->session_mode},
                        .waited = request->waited};
    LIST_INSERT_HEAD(&jobs, job, link);
    job_count++;
    if (!pool_wait(account, node, &job->waiter, &err)) {
        give_up(job);
        return false;
    }
    set_state(job, JOB_CONNECTING, FULL_POOL_WAIT);
    return true;
}

void
background_lookup_stop(void)
{
    for (struct job *job = LIST_FIRST(&jobs), *next; job; job = next) {
        next = LIST_NEXT(job, link);
        end_job(job);
    }
}
