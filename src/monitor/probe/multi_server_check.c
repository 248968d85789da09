/*
 * multi_server_check.c - notices one address in front of several servers
 *
 * A position read from one of them says nothing about the one that a child reaches. If the server
 * does not see itself at the address that was dialled, something stands between; then further
 * connections are made, and the start times of the servers that they reach are compared.
 */
#include "monitor/probe/multi_server_check.h"

#include <string.h>

#include "monitor/decide/observations.h"
#include "monitor/probe/node_login.h"

#define CONNECTIONS_AT_FIRST 4
#define CONNECTIONS_PER_CHECK 2
#define AGREEMENTS_TO_FORGET 20

static const struct pq_handler handler;

static bool
reached_directly(const struct monitored_node *node)
{
    const struct node_answers *s = &node->session.answers;
    char dialled[NUMERIC_HOST_SIZE];

    if (node->state->address.address.ss_family == AF_UNIX)
        return s->own_port == 0;
    return s->own_port == node->state->port &&
           strcmp(s->own_host, numeric_host(&node->state->address, dialled, sizeof dialled)) == 0;
}

static void
next_connection(struct monitored_node *node)
{
    pq_close(&node->multi_server_check.pq);
    if (node->multi_server_check.left-- > 0) {
        node_login_open(node, &node->multi_server_check.pq, &handler);
        return;
    }
    node->multi_server_check.verified = true;
    report_sampled(node->probes);
}

void
multi_server_check_run(struct monitored_node *node)
{
    struct multi_server_check *check = &node->multi_server_check;

    if (check->pq.conn)
        return;
    check->checked = clock_now();
    if (reached_directly(node) || !node->state->facts.started ||
        (node->state->multi_server && !check->verified))
        check->left = 0;
    else
        check->left = check->verified ? CONNECTIONS_PER_CHECK : CONNECTIONS_AT_FIRST;
    next_connection(node);
}

void
multi_server_check_restart(struct monitored_node *node)
{
    node->multi_server_check.verified = false;
    multi_server_check_run(node);
}

void
multi_server_check_cancel(struct monitored_node *node)
{
    pq_close(&node->multi_server_check.pq);
}

static void
on_ready(struct pq *pq)
{
    pq_send(pq, node_query_sql(QUERY_IDENTITY, ROLE_UNKNOWN));
}

static void
on_result(struct pq *pq, const PGresult *result)
{
    struct monitored_node *node = CONTAINER_OF(pq, struct monitored_node, multi_server_check.pq);
    struct node_answers other = {0};

    if (!node_query_read(&other, QUERY_IDENTITY, result)) {
        next_connection(node);
    } else if (other.facts.started == node->state->facts.started) {
        if (node->state->multi_server &&
            ++node->multi_server_check.agreed >= AGREEMENTS_TO_FORGET) {
            log_at(LEVEL_LOG, "the address of node %d leads to one server again", node->id);
            observe_multi_server(node->state, false);
            report_observed(node->probes);
        }
        next_connection(node);
    } else {
        if (!node->state->multi_server)
            log_at(LEVEL_WARNING,
                   "the address of node %d leads to several servers, so its position is unknown",
                   node->id);
        observe_multi_server(node->state, true);
        node->multi_server_check.agreed = 0;
        /* Or the address has moved to another server. A new session reaches what children do. */
        node->events->other_server(node);
        report_observed(node->probes);
    }
}

static void
on_closed(struct pq *pq, const struct error *err)
{
    struct monitored_node *node = CONTAINER_OF(pq, struct monitored_node, multi_server_check.pq);

    log_debug("a second connection to node %d failed: %s", node->id, err->message);
    node->multi_server_check.left = 0;
    next_connection(node);
}

static const struct pq_handler handler = {on_ready, on_result, on_closed};
