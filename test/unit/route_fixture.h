/* route_fixture.h - routing over a made-up cluster and catalog */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "cluster/cluster_writer.h"
#include "cluster/clusters.h"
#include "config/config.h"
#include "route/route.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)
#define NODES 3

static struct route_client client;

static inline struct route_client
new_client(const char *database, const char *application)
{
    struct route_client made;

    route_client_init(&made, database_resolve(database), "alice", application);
    return made;
}

static inline void
set_standby(int node, usec_t replayed_until, uint64_t lag)
{
    cluster_set_node(node, &(struct node_view){.status = NODE_UP,
                                               .role = ROLE_STANDBY,
                                               .readable = true,
                                               .position_known = true,
                                               .replayed_until = replayed_until,
                                               .lag_bytes = lag,
                                               .lag_time = (usec_t)lag});
}

static inline void
configure(const char *settings, const char *rules)
{
    struct buf text = {0};

    for (int node = 0; node < NODES; node++)
        buf_printf(&text, "backend_hostname%d = 'localhost'\nbackend_port%d = %d\n", node, node,
                   5432 + node);
    buf_printf(&text, "%s\n", settings);
    config_use_text(buf_text(&text), rules);
    buf_free(&text);
}

/* Node 0 is the primary, and the others have replayed everything. */
static inline void
begin(const char *settings, const char *rules)
{
    configure(settings, rules);
    clusters_create();
    cluster_set_node_count(clusters_default(), NODES);
    cluster_set_primary(clusters_default(), 0, false);
    for (int node = 1; node < NODES; node++)
        set_standby(node, INT64_MAX, 0);
    route_create();
    route_start(0);
    client = new_client("db", "app");
}

static inline const struct sql_facts *
facts_of(const char *text)
{
    return sql_analyze(text, strlen(text), (struct sql_dialect){0});
}

static inline struct verdict
judge(struct route_client *who, const char *text)
{
    const struct sql_facts *facts = facts_of(text);
    struct verdict verdict;

    route_judge(who, facts, text, strlen(text), &verdict);
    sql_facts_unref(facts);
    return verdict;
}
