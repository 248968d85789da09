/* catalog_query.c - writing catalog queries, and reading their rows and errors */
#include "session/exec/catalog_query.h"

#include <stdlib.h>

#include "changes/names.h"
#include "session/exec/sql_text.h"

/* With more names than this, the check for DDL takes any function to have run. */
#define CHECKED_NAMES 64

#define NEUTRAL_SETTINGS                                                                           \
    "SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true),"                    \
    " pg_catalog.set_config('statement_timeout', '5s', true),"                                     \
    " pg_catalog.set_config('jit', 'off', true)"
#define USERS_VOLATILE_FUNCTIONS "SELECT FROM pg_proc WHERE oid >= 16384 AND provolatile = 'v'"

static void
send_under(struct internal_query *q, struct server *s, const char *settings, const char *sql)
{
    internal_query_run(q, s, settings);
    internal_query_select(q, s, sql);
    internal_query_finish(q, s);
}

void
catalog_query_send(struct internal_query *q, struct server *s, const char *sql)
{
    send_under(q, s, NEUTRAL_SETTINGS, sql);
}

void
catalog_lookup_send(struct internal_query *q, struct server *s, const struct lookup *lookup)
{
    send_under(q, s, NEUTRAL_SETTINGS ", pg_catalog.set_config('lock_timeout', '20ms', true)",
               lookup_query(lookup));
}

size_t
catalog_split_row(struct reader *row, size_t count, char *values[CATALOG_COLUMNS])
{
    count = MIN(count, CATALOG_COLUMNS);
    for (size_t i = 0; i < count; i++) {
        size_t len;
        const uint8_t *value = read_value(row, &len);

        values[i] = value ? xstrndup((const char *)value, len) : NULL;
    }
    return count;
}

void
catalog_lookup_row(struct lookup *lookup, struct reader *row, unsigned columns)
{
    char *values[CATALOG_COLUMNS] = {0};
    size_t count = catalog_split_row(row, columns, values);

    if (!row->bad)
        lookup_row(lookup, (const char *const *)values, count);
    for (size_t i = 0; i < count; i++)
        free(values[i]);
}

enum catalog_timeout
catalog_timeout_of(const struct message *error)
{
    const char *sqlstate = error_field(error, 'C');

    if (strcmp(sqlstate, "55P03") == 0)
        return TIMEOUT_LOCK;
    return strcmp(sqlstate, SQLSTATE_QUERY_CANCELED) == 0 ? TIMEOUT_STATEMENT : TIMEOUT_NONE;
}

void
catalog_lookup_end(struct lookup *lookup, bool failed, enum catalog_timeout timeout, bool overdue)
{
    if (timeout == TIMEOUT_LOCK && !overdue)
        lookup_free(lookup);
    else
        lookup_end(lookup, !failed);
}

/* Appends the names of the functions, or else of the written relations. False if it cannot. */
static bool
put_names(struct buf *sql, const struct sql_facts *const *facts, size_t count, bool functions)
{
    size_t listed = 0;

    for (size_t i = 0; i < count; i++) {
        for (size_t n = 0; n < name_count(facts[i]); n++) {
            const struct sql_name *name = name_at(facts[i], n);

            if (functions ? !name_is_function(facts[i], n) : !name->written)
                continue;
            if (++listed > CHECKED_NAMES || !name_is_ascii(name->name) ||
                (functions && sql_is_custom_operator(name->name)))
                return false;
            buf_printf(sql, ", ");
            put_literal(sql, name->name);
        }
    }
    return true;
}

void
catalog_put_ddl_check(struct buf *sql, const struct sql_facts *const *facts, size_t count)
{
    buf_printf(sql, "SELECT /* pgproxy check for DDL */ WHERE ");

    size_t start = buf_len(sql);
    buf_printf(sql, "(EXISTS (" USERS_VOLATILE_FUNCTIONS " AND proname IN (''");
    bool listed = put_names(sql, facts, count, true);
    buf_printf(sql, ")) OR EXISTS (SELECT FROM pg_class WHERE (relhastriggers OR relhasrules"
                    " OR relhassubclass) AND relname IN (''");
    listed &= put_names(sql, facts, count, false);
    buf_printf(sql, "))) AND ");
    if (!listed)
        buf_truncate(sql, start);
    /* These are the words that function_body_pins() takes for DDL. */
    buf_printf(sql, "EXISTS (" USERS_VOLATILE_FUNCTIONS
                    " AND prosrc ~* '(create|alter|drop|grant|revoke|import|reassign)[[:>:]]')");
}
