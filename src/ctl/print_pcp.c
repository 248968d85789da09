/* print_pcp.c - an answer as Pgpool-II's programs print it, for scripts that were written for them
 */
#include <stdio.h>

#include "ctl/ctl.h"

enum rendering {
    AS_IS,
    STATUS_NUMBER,
    EMPTY_IS_NONE,
};

/* Each list ends with a NULL label. */
struct field {
    const char *label, *column;
    enum rendering rendering;
};

static const struct field node_fields[] = {
    {"Hostname", "hostname", AS_IS},
    {"Port", "port", AS_IS},
    {"Status", "status", STATUS_NUMBER},
    {"Weight", "lb_weight", AS_IS},
    {"Status Name", "status", AS_IS},
    {"Backend Status Name", "pg_status", AS_IS},
    {"Role", "role", AS_IS},
    {"Backend Role", "pg_role", AS_IS},
    {"Replication Delay", "replication_delay", AS_IS},
    {"Replication State", "replication_state", EMPTY_IS_NONE},
    {"Replication Sync State", "replication_sync_state", EMPTY_IS_NONE},
    {"Last Status Change", "last_status_change", AS_IS},
    {0},
};

static const struct field health_fields[] = {
    {"Node Id", "node_id", AS_IS},
    {"Host Name", "hostname", AS_IS},
    {"Port", "port", AS_IS},
    {"Status", "status", AS_IS},
    {"Role", "role", AS_IS},
    {"Last Status Change", "last_status_change", AS_IS},
    {"Total Count", "total_count", AS_IS},
    {"Success Count", "success_count", AS_IS},
    {"Fail Count", "fail_count", AS_IS},
    {"Skip Count", "skip_count", AS_IS},
    {"Retry Count", "retry_count", AS_IS},
    {"Average Retry Count", "average_retry_count", AS_IS},
    {"Max Retry Count", "max_retry_count", AS_IS},
    {"Max Health Check Duration", "max_duration", AS_IS},
    {"Minimum Health Check Duration", "min_duration", AS_IS},
    {"Average Health Check Duration", "average_duration", AS_IS},
    {"Last Health Check", "last_health_check", AS_IS},
    {"Last Successful Health Check", "last_successful_health_check", AS_IS},
    {"Last Skip Health Check", "last_skip_health_check", AS_IS},
    {"Last Failed Health Check", "last_failed_health_check", AS_IS},
    {0},
};

static const struct field process_fields[] = {
    {"Database", "database", AS_IS},
    {"Username", "username", AS_IS},
    {"Start time", "start_time", AS_IS},
    {"Client connection count", "client_connection_count", AS_IS},
    {"Major", "majorversion", AS_IS},
    {"Minor", "minorversion", AS_IS},
    {"Backend connection time", "backend_connection_time", AS_IS},
    {"Client connection time", "client_connection_time", AS_IS},
    {"Client idle duration", "client_idle_duration", AS_IS},
    {"Client disconnection time", "client_disconnection_time", AS_IS},
    {"Pool Counter", "pool_counter", AS_IS},
    {"Backend PID", "pool_backendpid", AS_IS},
    {"Connected", "pool_connected", AS_IS},
    {"PID", "pool_pid", AS_IS},
    {"Backend ID", "backend_id", AS_IS},
    {"Status", "status", AS_IS},
    {"Load balance node", "load_balance_node", AS_IS},
    {"client_host", "client_host", AS_IS},
    {"client_port", "client_port", AS_IS},
    {"statement", "statement", AS_IS},
    {0},
};

static const char *
render(const struct field *field, const struct table *t, const char *const *cells)
{
    static const char *const statuses[][2] = {{"waiting", "1"}, {"up", "2"}, {"down", "3"}};
    int column = report_column(t, field->column, strlen(field->column));
    const char *cell = column < 0 ? "" : cells[column];

    if (field->rendering != STATUS_NUMBER)
        return field->rendering == EMPTY_IS_NONE && !cell[0] ? "none" : cell;
    for (size_t i = 0; i < ARRAY_LEN(statuses); i++)
        if (strcmp(cell, statuses[i][0]) == 0)
            return statuses[i][1];
    return "0";
}

static void
print_records(const struct field *fields, const struct table *t, bool verbose)
{
    const char *cells[MAX_COLUMNS];
    int width = 0;

    for (const struct field *field = fields; field->label; field++)
        width = MAX(width, (int)strlen(field->label));
    for (size_t offset = 0; report_row(t, &offset, cells);) {
        for (const struct field *field = fields; field->label; field++) {
            if (verbose)
                printf("%-*s : %s\n", width, field->label, render(field, t, cells));
            else
                printf("%s%s", field == fields ? "" : " ", render(field, t, cells));
        }
        putchar('\n');
    }
}

static void
print_count(const struct table *t, bool verbose)
{
    const char *cells[MAX_COLUMNS];

    for (size_t offset = 0; report_row(t, &offset, cells);)
        printf("%s%s\n", verbose ? "Node Count\n____________\n " : "", cells[0]);
}

static void
print_pids(const struct table *t, bool verbose)
{
    const char *cells[MAX_COLUMNS];
    int number = 0;

    if (verbose)
        printf("No \t | \t PID\n_____________________\n");
    for (size_t offset = 0; report_row(t, &offset, cells); number++) {
        if (verbose)
            printf("%d \t | \t %s\n", number, cells[0]);
        else
            printf("%s ", cells[0]);
    }
    if (verbose)
        printf("\nTotal Processes:%d", number);
    putchar('\n');
}

static void
print_settings(const struct table *t, bool verbose)
{
    const char *cells[MAX_COLUMNS];
    int number = 0;

    for (size_t offset = 0; report_row(t, &offset, cells); number++) {
        if (verbose)
            printf("Name [%3d]:\t%s\nValue:      \t%s\nDescription:\t%s\n\n", number, cells[0],
                   cells[1], cells[2]);
        else
            printf("name : %s\nvalue: %s\ndesc : %s\n\n", cells[0], cells[1], cells[2]);
    }
}

void
print_as_pcp(const struct invocation *call, const struct answer *answer)
{
    const char *name = call->request.verb->name;
    const struct table *t = &answer->parts[0].table;

    if (answer->result)
        printf("%s -- Command Successful\n", call->program);
    else if (strcmp(name, "node_count") == 0)
        print_count(t, call->verbose);
    else if (strcmp(name, "node_info") == 0)
        print_records(node_fields, t, call->verbose);
    else if (strcmp(name, "health_check_stats") == 0)
        print_records(health_fields, t, call->verbose);
    else if (strcmp(name, "proc_count") == 0)
        print_pids(t, call->verbose);
    else if (strcmp(name, "proc_info") == 0 && table_rows(t) == 0)
        printf("No process information available\n\n");
    else if (strcmp(name, "proc_info") == 0)
        print_records(process_fields, t, call->verbose);
    else if (strcmp(name, "pool_status") == 0)
        print_settings(t, call->verbose);
    else
        print_tables(call, answer);
}
