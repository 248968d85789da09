/* local_set.c - recognises SET LOCAL and set_config(..., true), from their shape */
#include "sql/local_set.h"

#include <stdlib.h>
#include <string.h>

#include "sql/builtin.h"
#include "sql/scan.h"
#include "sql/unquote.h"

struct parser {
    struct text_map map;
    struct sql_dialect dialect;
    const char *next; /* in the shape */
};

static void
advance(struct parser *p, size_t len)
{
    p->next += len;
    p->next += *p->next == ' ';
}

static bool
take(struct parser *p, const char *token)
{
    size_t len = strlen(token);

    if (strncmp(p->next, token, len) != 0 ||
        (is_word_byte(token[len - 1]) && is_word_byte(p->next[len])))
        return false;
    advance(p, len);
    return true;
}

/* Appends a word, quoted or not, and leaves room for a dot after it. */
static bool
take_word(struct parser *p, char name[LOCAL_NAME_SIZE])
{
    bool quoted = *p->next == '"';
    const char *start = p->next + quoted;
    size_t used = strlen(name), len = 0;

    while (quoted ? start[len] && start[len] != '"' : is_word_byte(start[len]))
        len++;
    if (len == 0 || (quoted && start[len] != '"') || len + 2 > LOCAL_NAME_SIZE - used)
        return false;
    memcpy(name + used, start, len);
    name[used + len] = '\0';
    advance(p, quoted ? len + 2 : len);
    return true;
}

/* The grammar allows only constants as the value, so that is skipped. */
static bool
take_set_local(struct parser *p, struct sql_local_set *set)
{
    char *name = set->names[set->count++].text;

    set->names[0] = (struct sql_local_name){0};
    while (take_word(p, name)) {
        if (take(p, ".")) {
            name[strlen(name)] = '.';
            continue;
        }
        if (!take(p, "to") && !take(p, "=") && strcmp(name, "role") != 0)
            return false;
        p->next += strcspn(p->next, ";");
        return true;
    }
    return false;
}

/* Conversions between these depend on no setting and on no clock. */
static bool
take_type(struct parser *p)
{
    return take(p, "text") || take(p, "varchar") || take(p, "uuid") || take(p, "int") ||
           take(p, "integer") || take(p, "bigint");
}

static bool
take_constant(struct parser *p, struct sql_local_name *value)
{
    char *end;

    p->next += starts_with(p->next, "e'");
    if (*p->next == '\'') {
        struct span literal = text_map_literal(&p->map, (size_t)(p->next - p->map.shape));

        return take(p, "''") && (!value || literal_unquote(p->map.text, literal, p->dialect,
                                                           value->text, sizeof value->text));
    }
    if (*p->next != '$' || !is_digit(p->next[1]))
        return !value && take(p, "1");

    unsigned long number = strtoul(p->next + 1, &end, 10);
    advance(p, (size_t)(end - p->next));
    if (value)
        value->parameter = (uint16_t)number;
    return number > 0 && number <= UINT16_MAX;
}

/* value is NULL if it is not wanted. */
static bool
take_argument(struct parser *p, struct sql_local_name *value)
{
    bool cast = take(p, "cast");

    if ((cast && !take(p, "(")) || !take_constant(p, value))
        return false;
    while (take(p, "::")) {
        if (!take_type(p))
            return false;
    }
    return !cast || (take(p, "as") && take_type(p) && take(p, ")"));
}

static bool
take_call(struct parser *p, struct sql_local_name *name)
{
    char alias[LOCAL_NAME_SIZE] = "";

    *name = (struct sql_local_name){0};
    if (take(p, "pg_catalog") && !take(p, "."))
        return false;
    return take(p, "set_config") && take(p, "(") && take_argument(p, name) && take(p, ",") &&
           take_argument(p, NULL) && take(p, ",") && take(p, "true") && take(p, ")") &&
           (!take(p, "as") || take_word(p, alias));
}

static bool
take_statement(struct parser *p, struct sql_local_set *set)
{
    if (take(p, "set"))
        return take(p, "local") && take_set_local(p, set);
    if (!take(p, "select"))
        return false;
    do {
        if (set->count == LOCAL_SET_LIMIT || !take_call(p, &set->names[set->count++]))
            return false;
    } while (take(p, ","));
    return true;
}

bool
sql_read_local_set(const char *text, size_t len, struct sql_dialect dialect,
                   struct sql_local_set *set)
{
    struct parser p = {.dialect = dialect};

    set->count = 0;
    text_map_build(&p.map, text, len, dialect);
    p.next = p.map.shape;
    advance(&p, 0);

    bool found = take_statement(&p, set) && p.next[strspn(p.next, "; ")] == '\0';
    text_map_free(&p.map);
    return found;
}

bool
sql_setting_goes_with_reads(const char *name, size_t len)
{
    char lower[LOCAL_NAME_SIZE];

    if (len >= sizeof lower || memchr(name, '\0', len))
        return false;
    for (size_t i = 0; i < len; i++)
        lower[i] = to_lower(name[i]);
    lower[len] = '\0';
    return strchr(lower, '.') || starts_with(lower, "enable_") ||
           word_in(lower, " role search_path row_security statement_timeout lock_timeout work_mem"
                          " jit plan_cache_mode random_page_cost ");
}
