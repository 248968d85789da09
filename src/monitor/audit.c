/*
 * audit.c - the monitor's questions about prepared transactions
 *
 * The connection shadows the monitor's session on the primary: it logs in the same way, and only
 * while that one is logged in. So it draws no failed logins of its own, and gives way to a DROP
 * DATABASE when that one does. A server that allows no prepared transactions is asked just once.
 */
#include "monitor/audit.h"

#include <stdlib.h>

#include "monitor/reconcile.h"
#include "monitor/watch.h"

#define SECOND_LOOK (100 * MSEC)
#define SLOWEST_LOOK (5 * SECOND)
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

/* The branches run in order, as struct sighting requires. Any role may run it. */
static const char question[] =
    "SELECT 'limit', pg_catalog.current_setting('max_prepared_transactions'), '', '', '', 0"
    " WHERE NOT pg_catalog.pg_is_in_recovery()"
    " UNION ALL SELECT 'backend', pid::pg_catalog.text, '', '', '', 0"
    " FROM pg_catalog.pg_stat_activity"
    " UNION ALL SELECT 'xact', transaction::pg_catalog.text, gid, database::pg_catalog.text,"
    " owner::pg_catalog.text,"
    " (pg_catalog.date_part('epoch', prepared) * 1000000)::pg_catalog.int8"
    " FROM pg_catalog.pg_prepared_xacts";

static struct pq pq;
static int node = NO_NODE;
static usec_t session; /* when the session that it shadows was opened */
static uint32_t timeline;
static usec_t asked, retry_at, backoff, look_delay;
static bool wanted, disabled, complained;
static struct timer next_look;
static struct buf strangers;

static void
on_next_look(struct timer *t)
{
    (void)t;
    wanted = true;
    audit_attend();
}

static void
give_up_for_now(const char *why)
{
    pq_close(&pq);
    /* The first failure is usually a server that is stopping, which is reported elsewhere. */
    if (backoff && !complained) {
        log_at(LEVEL_WARNING, "could not read pg_prepared_xacts on node %d: %s", node, why);
        complained = true;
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

/* Returns whether to look again soon. */
static bool
take_rows(const PGresult *result)
{
    size_t rows = (size_t)PQntuples(result);
    struct server_xact *xacts = xcalloc(rows, sizeof *xacts);
    uint32_t *backends = xcalloc(rows, sizeof *backends);
    struct sighting s = {node, timeline, asked, xacts, 0, backends, 0};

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

    bool unsettled = reconcile(&s, &strangers);
    free(xacts);
    free(backends);
    return unsettled;
}

/* Each look that leaves something open doubles the pause, so a stuck backend costs little. */
static void
plan_next_look(bool unsettled)
{
    look_delay = unsettled ? MIN(MAX(look_delay * 2, SECOND_LOOK), SLOWEST_LOOK) : 0;
    if (unsettled)
        timer_start(&next_look, look_delay, on_next_look);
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
    } else if (node != cluster_primary(monitored_cluster)) {
        wanted = true;
    } else {
        plan_next_look(take_rows(result));
        backoff = 0;
        complained = false;
        disabled = number_in(result, 0) == 0;
        if (disabled)
            pq_close(&pq);
    }
}

static void
on_ready(struct pq *from)
{
    (void)from;
    audit_attend();
}

static void
on_closed(struct pq *from, const struct error *err)
{
    (void)from;
    give_up_for_now(err->message);
}

static struct watch *
primary_with_session(void)
{
    int primary = cluster_primary(monitored_cluster);
    struct watch *w = primary == NO_NODE ? NULL : watches[primary];

    if (!w || !w->link.opened || w->state->contact != CONTACT_SURVEYED ||
        w->state->facts.role != ROLE_PRIMARY)
        return NULL;
    return w;
}

void
audit_attend(void)
{
    static const struct pq_handler handler = {on_ready, on_result, on_closed};
    struct watch *w = primary_with_session();

    if (!w || w->id != node || w->link.opened != session) {
        audit_stop();
        node = w ? w->id : NO_NODE;
        session = w ? w->link.opened : 0;
        retry_at = backoff = look_delay = 0;
        disabled = false;
        wanted = true;
    }
    if (!w || !wanted || clock_now() < retry_at)
        return;
    if (!pq.conn) {
        login_open(w, &pq, &handler);
    } else if (pq.logged_in && !pq.busy) {
        wanted = false;
        timeline = w->state->facts.timeline;
        asked = clock_now();
        pq_send(&pq, question);
    }
}

void
audit_request(bool for_doubt)
{
    wanted |= for_doubt || !disabled;
    if (for_doubt)
        look_delay = 0;
    audit_attend();
}

void
audit_stop(void)
{
    pq_close(&pq);
    timer_stop(&next_look);
    buf_free(&strangers);
}
