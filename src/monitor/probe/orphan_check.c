/* orphan_check.c - lists the primary's backends for as long as there are orphans */
#include "monitor/probe/orphan_check.h"

#include <stdlib.h>

#include "changes/intents.h"
#include "monitor/probe/node_session.h"

#define PERIOD (50 * MSEC)

static void
on_timer(struct timer *t)
{
    struct probes *probes = CONTAINER_OF(t, struct probes, orphans.timer);
    int primary = probes->topology->primary;
    usec_t long_ago = clock_now() - ORPHAN_LIMIT;

    if (!intents_have_orphans())
        return;
    if (probes->orphans.last_answer < long_ago)
        intents_settle(probes->cluster, &(struct backend_list){.asked = long_ago});
    if (primary != NO_NODE && probes->nodes[primary])
        node_session_ask(probes->nodes[primary], QUERY_BACKENDS);
    timer_start(t, PERIOD, on_timer);
}

void
orphan_check_wake(struct probes *probes)
{
    if (timer_running(&probes->orphans.timer) || !intents_have_orphans())
        return;
    probes->orphans.last_answer = clock_now();
    on_timer(&probes->orphans.timer);
}

void
orphan_check_stop(struct probes *probes)
{
    timer_stop(&probes->orphans.timer);
}

void
orphan_check_take(struct monitored_node *node, const PGresult *result)
{
    if (node->id != node->topology->primary)
        return;

    int rows = PQntuples(result);
    uint32_t *backends = xcalloc((size_t)rows + 1, sizeof *backends);

    for (int row = 0; row < rows; row++)
        backends[row] = (uint32_t)strtoul(PQgetvalue(result, row, 0), NULL, 10);
    intents_settle(node->probes->cluster,
                   &(struct backend_list){node->session.sent, node->id, backends, (size_t)rows});
    free(backends);
    node->probes->orphans.last_answer = clock_now();
}
