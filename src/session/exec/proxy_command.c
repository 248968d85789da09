/* proxy_command.c - the statements that the proxy answers itself */
#include "sql/command.h"

#include "cluster/cluster.h"
#include "config/config.h"
#include "report/report.h"
#include "session/client/client.h"

static void
explain(struct client *c, const char *text, size_t len, struct table *t)
{
    const struct sql_facts *facts = sql_analyze(text, len, c->dialect);
    struct buf detail = {0};
    struct verdict verdict;
    enum route_reason reason;
    int node = route_unit_explain(c, facts, text, len, &verdict, &reason);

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
        table_cell(t, "%d", node);
        table_cell(t, "%s", conf->nodes[node].hostname);
        table_cell(t, "%d", conf->nodes[node].port);
    }
    table_cell(t, "%s",
               node == cluster_primary(c->account->database->cluster) ? "primary" : "standby");
    table_cell(t, "%s", route_reason_name(reason));
    table_cell(t, "%s", buf_text(&detail));
    buf_free(&detail);
    sql_facts_unref(facts);
}

static bool
show(struct client *c, const char *name, bool execute, struct table *result, struct error *err)
{
    const struct verb *view = verb_for_sql(name);

    if (!view) {
        error_set(err, SQLSTATE_FEATURE_NOT_SUPPORTED, "pgproxy has no report \"%s\"", name);
        error_hint(err, "PGPROXY SHOW gives a setting. pgproxyctl --help lists the reports.");
        return false;
    }
    if (!execute) {
        report_columns(view->columns, result);
        return true;
    }

    struct viewer viewer = {.user = admin_is_admin_user(c) ? NULL : c->account->key.user,
                            .database = c->account->key.database,
                            .read_node = route_session_node(&c->route)};
    report_run(view, &viewer, result);
    return true;
}

bool
proxy_command_is_ready(struct client *c, const char *text, size_t len)
{
    struct sql_command command;
    struct verdict verdict;
    struct error err;
    bool tried = c->explain_ready;

    c->explain_ready = false;
    if (tried || c->explained || c->server || client_status(c) != 'I' ||
        cluster_primary(c->account->database->cluster) == NO_NODE ||
        !sql_command_parse(text, len, c->dialect, &command, &err) ||
        command.verb != COMMAND_EXPLAIN)
        return true;

    const struct sql_facts *facts =
        sql_analyze(text + command.statement_start, len - command.statement_start, c->dialect);
    route_judge(&c->route, facts, "", 0, &verdict);
    if (!verdict.missed) {
        sql_facts_unref(facts);
        return true;
    }
    c->explained = facts;
    c->explain_ready = c->barrier = true;
    c->run = RUN_PRIMARY;
    lease_acquire(c, PURPOSE_UNIT, NO_NODE);
    return false;
}

bool
proxy_command_run(struct client *c, const char *text, size_t len, bool execute,
                  struct table *result, const char **tag, struct error *err)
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
    if (command.verb == COMMAND_SHOW)
        return overrides_show(c, command.name, execute, result, err);
    if (command.verb != COMMAND_REPORT) {
        *tag = "SET";
        return !execute || overrides_set(c, command.name,
                                         command.verb == COMMAND_SET ? command.value : NULL, err);
    }
    return show(c, command.name, execute, result, err);
}
