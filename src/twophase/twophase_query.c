/*
 * twophase_query.c - reads pg_prepared_xacts on the primary
 *
 * The connection copies the login of the monitor's session on the primary, and exists only while
 * that session does. So it causes no failed logins of its own, and leaves a database that is being
 * dropped when the session does. A server that allows no prepared transactions is asked just once.
 */
#include "twophase/twophase_query.h"

#include <stdlib.h>

#include "base/log.h"
#include "twophase/reconcile.h"

#define FIRST_RECHECK (100 * MSEC)
#define SLOWEST_RECHECK (5 * SECOND)
#define SLOWEST_RETRY (60 * SECOND)

enum column {
    COLUMN_KIND,
    COLUMN_NUMBER,
    COLUMN_GID,
    COLUMN_DATABASE,
    COLUMN_OWNER,
    COLUMN_TIME,
    COLUMN_COUNT,
};

/* The branches run in order, as struct xact_listing requires. Any role may run it. */
static const char listing_sql[] =
    "SELECT 'limit', pg_catalog.current_setting('max_prepared_transactions'), '', '', '', 0"
    " WHERE NOT pg_catalog.pg_is_in_recovery()"
    " UNION ALL SELECT 'backend', pid::pg_catalog.text, '', '', '', 0"
    " FROM pg_catalog.pg_stat_activity"
    " UNION ALL SELECT 'xact', transaction::pg_catalog.text, gid, database::pg_catalog.text,"
    " owner::pg_catalog.text,"
    " (pg_catalog.date_part('epoch', prepared) * 1000000)::pg_catalog.int8"
    " FROM pg_catalog.pg_prepared_xacts";

static struct primary_access *primary;
static struct pq pq;
static int node = NO_NODE;
static usec_t session; /* when the monitor's session was opened */
static uint32_t timeline;
static usec_t asked, retry_at, backoff, recheck_delay;
static bool wanted, disabled, warned;
static struct timer recheck;
static struct buf unrecorded;

static void
on_recheck(struct timer *t)
{
    (void)t;
    wanted = true;
    twophase_query_poll();
}

static void
give_up_for_now(const char *why)
{
    pq_close(&pq);
    /* The first failure is usually a server that is stopping, which is reported elsewhere. */
    if (backoff && !warned) {
        log_at(LEVEL_WARNING, "could not read pg_prepared_xacts on node %d: %s", node, why);
        warned = true;
    }
    backoff = MIN(MAX(backoff * 2, SECOND), SLOWEST_RETRY);
    retry_at = clock_now() + backoff;
    wanted = true;
}

static uint32_t
number_in(const PGresult *result, int row)
{
    return (uint32_t)strtoul(PQgetvalue(result, row, COLUMN_NUMBER), NULL, 10);
}

static bool
kind_is(const PGresult *result, int row, const char *kind)
{
    return strcmp(PQgetvalue(result, row, COLUMN_KIND), kind) == 0;
}

/* Reconciles the ledger with the rows. Returns whether to ask again soon. */
static bool
take_rows(const PGresult *result)
{
    size_t rows = (size_t)PQntuples(result);
    struct server_xact *xacts = xcalloc(rows, sizeof *xacts);
    uint32_t *backends = xcalloc(rows, sizeof *backends);
    struct xact_listing s = {node, timeline, asked, xacts, 0, backends, 0};

    for (int row = 0; row < PQntuples(result); row++) {
        if (kind_is(result, row, "backend"))
            backends[s.backend_count++] = number_in(result, row);
        else if (kind_is(result, row, "xact"))
            xacts[s.xact_count++] = (struct server_xact){
                .gid = PQgetvalue(result, row, COLUMN_GID),
                .database = PQgetvalue(result, row, COLUMN_DATABASE),
                .owner = PQgetvalue(result, row, COLUMN_OWNER),
                .xid = number_in(result, row),
                .prepared_at = MAX(strtoll(PQgetvalue(result, row, COLUMN_TIME), NULL, 10), 0),
            };
    }

    bool unsettled = reconcile(&s, &unrecorded);
    free(xacts);
    free(backends);
    return unsettled;
}

/* Each listing that leaves a doubt doubles the pause, so a stuck backend costs little. */
static void
schedule_recheck(bool unsettled)
{
    recheck_delay = unsettled ? MIN(MAX(recheck_delay * 2, FIRST_RECHECK), SLOWEST_RECHECK) : 0;
    if (unsettled)
        timer_start(&recheck, recheck_delay, on_recheck);
}

static void
on_result(struct pq *from, const PGresult *result)
{
    (void)from;
    if (PQresultStatus(result) != PGRES_TUPLES_OK || PQnfields(result) != COLUMN_COUNT) {
        const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);

        give_up_for_now(message ? message : "the answer has the wrong shape");
    } else if (PQntuples(result) == 0 || !kind_is(result, 0, "limit")) {
        give_up_for_now("it is in recovery");
    } else if (node != cluster_primary(cluster_of_node(node))) {
        wanted = true;
    } else {
        schedule_recheck(take_rows(result));
        backoff = 0;
        warned = false;
        disabled = number_in(result, 0) == 0;
        if (disabled)
            pq_close(&pq);
    }
}

static void
on_ready(struct pq *from)
{
    (void)from;
    twophase_query_poll();
}

static void
on_closed(struct pq *from, const struct error *err)
{
    (void)from;
    give_up_for_now(err->message);
}

void
twophase_query_init(struct primary_access *access)
{
    primary = access;
}

void
twophase_query_poll(void)
{
    static const struct pq_handler handler = {on_ready, on_result, on_closed};
    struct primary_session current = {.node = NO_NODE};
    bool found = primary->find_session(primary, &current);

    if (!found || current.node != node || current.opened != session) {
        twophase_query_stop();
        node = current.node;
        session = current.opened;
        retry_at = backoff = recheck_delay = 0;
        disabled = false;
        wanted = true;
    }
    if (!found || !wanted || clock_now() < retry_at)
        return;
    if (!pq.conn) {
        primary->connect(primary, node, &pq, &handler);
    } else if (pq.logged_in && !pq.busy) {
        wanted = false;
        timeline = current.timeline;
        asked = clock_now();
        pq_send(&pq, listing_sql);
    }
}

void
twophase_query_request(bool for_doubt)
{
    wanted |= for_doubt || !disabled;
    if (for_doubt)
        recheck_delay = 0;
    twophase_query_poll();
}

void
twophase_query_stop(void)
{
    pq_close(&pq);
    timer_stop(&recheck);
    buf_free(&unrecorded);
}
