/* command.c - the statements that the proxy answers itself */
#include "sql/command.h"

#include <inttypes.h>

#include "config/config.h"
#include "session/client.h"
#include "shared/cluster.h"
#include "shared/stats.h"

static const char *const status_names[] = {"unused", "waiting", "up", "down"};
static const char *const role_names[] = {"unknown", "primary", "standby"};

static void
add_time(struct table *t, time_t when)
{
    char text[32] = "";
    struct tm parts;

    if (when && localtime_r(&when, &parts))
        strftime(text, sizeof text, "%Y-%m-%d %H:%M:%S", &parts);
    table_cell(t, "%s", text);
}

static void
add_identity(struct table *t, int node)
{
    table_cell(t, "%d", node);
    table_cell(t, "%s", conf->nodes[node].hostname);
    table_cell(t, "%d", conf->nodes[node].port);
}

static void
add_node(struct client *c, struct table *t, int node, double total_weight)
{
    struct node_view view;
    struct node_details details;
    struct node_stats stats;
    double lag;

    cluster_node(node, &view);
    cluster_node_details(node, &details);
    stats_read_node(node, &stats);
    lag = (double)view.lag_time / SECOND;
    add_identity(t, node);
    table_cell(t, "%s", status_names[view.status]);
    table_cell(t, "%s",
               details.pg_status == NODE_WAITING ? "unknown" : status_names[details.pg_status]);
    table_cell(t, "%f", total_weight > 0 ? conf->nodes[node].weight / total_weight : 0.0);
    table_cell(t, "%s", node == cluster_primary() ? "primary" : "standby");
    table_cell(t, "%s", role_names[view.role]);
    table_cell(t, "%" PRIu64, stats.statements[STAT_SELECT]);
    table_cell(t, "%s", node == route_session_node(&c->route) ? "true" : "false");
    if (conf->delay_threshold_by_time && node != cluster_primary())
        table_cell(t, "%f %s", lag, lag >= 2 ? "seconds" : "second");
    else
        table_cell(t, "%" PRIu64, view.lag_bytes);
    table_cell(t, "%s", details.replication_state);
    table_cell(t, "%s", details.sync_state);
    add_time(t, details.status_changed);
}

static void
report_nodes(struct client *c, struct table *t)
{
    double total_weight = 0;

    for (int node = 0; node < conf->node_count; node++)
        total_weight += conf->nodes[node].configured ? conf->nodes[node].weight : 0;
    for (int node = 0; node < conf->node_count; node++) {
        if (conf->nodes[node].configured)
            add_node(c, t, node, total_weight);
    }
}

static void
report_routing(struct client *c, struct table *t)
{
    (void)c;
    for (int node = 0; node < conf->node_count; node++) {
        struct node_stats stats;

        stats_read_node(node, &stats);
        for (int reason = 0; reason < ROUTE_REASON_COUNT; reason++) {
            if (stats.reasons[reason] == 0)
                continue;
            table_cell(t, "%d", node);
            table_cell(t, "%s", route_reason_name(reason));
            table_cell(t, "%" PRIu64, stats.reasons[reason]);
        }
    }
}

static const struct report {
    const char *name, *columns;
    void (*fill)(struct client *, struct table *);
} reports[] = {
    {"pool_nodes",
     "node_id hostname port status pg_status lb_weight role pg_role select_cnt load_balance_node "
     "replication_delay replication_state replication_sync_state last_status_change",
     report_nodes},
    {"pool_routing_stats", "node_id reason count", report_routing},
};

static void
explain(struct client *c, const char *text, size_t len, struct table *t)
{
    const struct sql_facts *facts = sql_analyze(text, len, c->dialect);
    struct buf detail = {0};
    struct verdict verdict;
    enum route_reason reason;
    int node = place_explain(c, facts, text, len, &verdict, &reason);

    buf_printf(&detail, "%s.", route_reason_text(reason));
    if (reason == verdict.reason && reason != REASON_BALANCED) {
        size_t before = buf_len(&detail);

        put_u8(&detail, ' ');
        route_explain(&c->route, facts, &verdict, &detail);
        if (buf_len(&detail) == before + 1)
            buf_truncate(&detail, before);
    }
    if (node == NO_NODE) {
        for (int i = 0; i < 3; i++)
            table_cell(t, "%s", "");
    } else {
        add_identity(t, node);
    }
    table_cell(t, "%s", node == cluster_primary() ? "primary" : "standby");
    table_cell(t, "%s", route_reason_name(reason));
    table_cell(t, "%s", buf_text(&detail));
    buf_free(&detail);
    sql_facts_unref(facts);
}

bool
command_run(struct client *c, const char *text, size_t len, bool execute, struct table *result,
            const char **tag, struct error *err)
{
    struct sql_command command;

    *tag = NULL;
    if (!sql_command_parse(text, len, c->dialect, &command, err))
        return false;
    if (command.verb == COMMAND_EXPLAIN) {
        table_columns(result, "node_id hostname port role reason detail");
        if (execute)
            explain(c, text + command.statement_start, len - command.statement_start, result);
        return true;
    }
    for (size_t i = 0; i < ARRAY_LEN(reports) && command.verb == COMMAND_REPORT; i++) {
        if (strcmp(reports[i].name, command.name) == 0) {
            table_columns(result, reports[i].columns);
            if (execute)
                reports[i].fill(c, result);
            return true;
        }
    }
    return error_set(err, SQLSTATE_FEATURE_NOT_SUPPORTED, "pgproxy has no such command or report");
}
