/* glance.c - judges text that the parser does not read */
#include "sql/glance.h"

#include "sql/builtin.h"
#include "sql/scan.h"

#define ANY_STATE (PIN_OPAQUE | PIN_TEMP | PIN_ADVISORY_LOCK | PIN_CURSOR | PIN_LISTEN)
#define ANY_CHANGE                                                                                 \
    (SQL_CHANGES_SCHEMA | SQL_CHANGES_LOGINS | SQL_RENAMES_DATABASE | SQL_MAY_COMMIT |             \
     SQL_MAY_UNPIN)

/* Keywords that a bracket may follow, and that no function can be called without quotes. */
static const char not_functions[] =
    " values in and or not any all some as on using where select from returning row array when"
    " then else case exists coalesce nullif greatest least cast numeric decimal varchar char"
    " timestamp time interval check unique default with union having ";

static bool
is(const char *word, const char *other)
{
    return strcmp(word, other) == 0;
}

static void
read_first_word(struct glance *g, const char *word)
{
    static const struct {
        const char *words;
        struct effect effect;
    } rules[] = {
        {" reset deallocate execute ", {0, PIN_OPAQUE}},
        {" discard ", {SQL_MAY_UNPIN, PIN_OPAQUE}},
        {" listen ", {0, PIN_LISTEN}},
        {" load ", {0, PIN_LASTING}},
        {" do ", {ANY_CHANGE, ANY_STATE}},
        {" close unlisten ", {SQL_MAY_UNPIN, 0}},
        {" drop ", {SQL_CHANGES_SCHEMA | SQL_MAY_UNPIN, 0}},
        {" create alter import ", {SQL_CHANGES_SCHEMA, 0}},
        {" grant revoke reassign ", {SQL_CHANGES_SCHEMA | SQL_CHANGES_LOGINS, 0}},
    };
    enum sql_kind kind = is(word, "insert")   ? SQL_INSERT
                         : is(word, "update") ? SQL_UPDATE
                         : is(word, "delete") ? SQL_DELETE
                                              : SQL_OTHER;

    for (size_t i = 0; i < ARRAY_LEN(rules); i++) {
        if (word_in(word, rules[i].words)) {
            g->draft.flags |= rules[i].effect.flags;
            g->draft.pins |= rules[i].effect.pins;
        }
    }
    g->draft.kind = g->statements++ == 0 ? kind : SQL_OTHER;
    if (kind != SQL_OTHER)
        g->target = kind == SQL_UPDATE ? TARGET_NEXT : TARGET_AFTER_KEYWORD;
    g->updates = kind == SQL_UPDATE;
    copy_text(g->first, sizeof g->first, word);
}

static void
read_second_word(struct glance *g, const char *word)
{
    if (is(g->first, "set")) {
        g->draft.flags |= SQL_SETS_LOCALLY;
        if (!word_in(word, " local transaction constraints "))
            g->draft.pins |= PIN_OPAQUE;
    } else if (is(g->first, "prepare") && !is(word, "transaction")) {
        g->draft.pins |= PIN_STATEMENT;
    } else if (word_in(g->first, " alter drop ") &&
               word_in(word, " role user group database system owned ")) {
        g->draft.flags |= SQL_CHANGES_LOGINS | (is(word, "database") ? SQL_RENAMES_DATABASE : 0);
    }
}

static void
read_keyword(struct glance *g, const char *word)
{
    if (word_in(word, " select from using table with "))
        g->involved = true;
    else if (is(word, "update"))
        g->updates = true;
    else if (is(word, "into") && !word_in(g->last, " insert merge "))
        g->draft.flags |= SQL_CHANGES_SCHEMA;
    else if (is(word, "hold") && is(g->last, "with"))
        g->draft.pins |= PIN_CURSOR;
    else if (word_in(word, " stdin stdout ") && is(g->last, "from"))
        g->draft.flags |= SQL_COPY_IN;
    else if (word_in(word, " temp temporary ") &&
             word_in(g->last, " create replace local global into "))
        g->draft.pins |= PIN_TEMP;
}

static void
end_target(struct glance *g)
{
    if (g->target == TARGET_READ && g->last[0]) {
        draft_add_relation(&g->draft, g->schema[0] ? g->schema : NULL, g->last, true);
        g->callable = false;
    } else if (g->target != TARGET_NONE) {
        g->involved = true;
    }
    g->target = TARGET_NONE;
}

/* Follows INSERT INTO, UPDATE or DELETE FROM to the table. Returns whether it took the name. */
static bool
read_target(struct glance *g, const char *name)
{
    if (g->target == TARGET_AFTER_KEYWORD && word_in(name, " into from ")) {
        g->target = TARGET_NEXT;
        return true;
    }
    if (g->target == TARGET_NEXT) {
        if (g->quoted || !is(name, "only"))
            g->target = TARGET_READ;
        return true;
    }
    end_target(g);
    return false;
}

static void
read_name(struct glance *g, const char *name)
{
    if (g->words == 0) {
        read_first_word(g, name);
    } else if (!read_target(g, name)) {
        if (g->words == 1)
            read_second_word(g, name);
        if (!g->quoted)
            read_keyword(g, name);
    }
    if (is(name, "pg_prepared_statements"))
        g->draft.flags |= SQL_LISTS_STATEMENTS;
    else if (g->updates && is(name, "pg_settings"))
        g->draft.pins |= PIN_OPAQUE;

    if (!g->after_dot) {
        g->schema[0] = '\0';
        g->callable = g->last_quoted || !word_in(g->last, " into table references copy exists ");
        g->callable &= !(is(g->last, "on") && is(name, "conflict"));
    }
    memcpy(g->last, name, sizeof g->last);
    g->last_quoted = g->quoted;
    g->after_dot = false;
    g->words++;
}

static void
end_name(struct glance *g)
{
    if (g->name_len == 0)
        return;
    /* Where the server would cut a longer name depends on the encoding. */
    g->involved |= g->name_len >= NAME_SIZE;
    g->name[MIN(g->name_len, NAME_SIZE - 1)] = '\0';
    if (g->quoted || !(is_digit(g->name[0]) || g->name[0] == '$'))
        read_name(g, g->name);
    g->name_len = 0;
    g->quoted = false;
}

static void
read_call(struct glance *g)
{
    if (!g->last_quoted && !g->schema[0] && word_in(g->last, not_functions))
        return;
    struct effect effect = builtin_function_effect(g->last);

    draft_add_function(&g->draft, g->schema[0] ? g->schema : NULL, g->last);
    if (is(g->last, "set_config")) {
        effect = (struct effect){SQL_SETS_LOCALLY, PIN_OPAQUE};
        g->involved = true;
    } else if (is(g->last, "current_setting")) {
        effect.flags = SQL_SHOWS_NODE;
    }
    g->draft.flags |= effect.flags;
    g->draft.pins |= effect.pins;
}

static void
read_symbol(struct glance *g, char c)
{
    if (c == '.') {
        if (is_temp_schema(g->last) && !word_in(g->first, " drop insert update delete "))
            g->draft.pins |= PIN_TEMP;
        memcpy(g->schema, g->last, sizeof g->schema);
        if (g->target == TARGET_READ)
            g->target = TARGET_NEXT;
    } else {
        g->involved |= c == '&' && is(g->last, "u"); /* a name in Unicode escapes */
        end_target(g);
        if (c == '(' && g->last[0] && g->callable)
            read_call(g);
        if (c == ';')
            g->words = 0;
    }
    g->after_dot = c == '.' && g->last[0];
    g->last[0] = '\0';
}

static void
add_to_name(struct glance *g, char c)
{
    if (g->name_len < NAME_SIZE)
        g->name[g->name_len++] = c;
}

void
glance_feed(struct glance *g, const char *shape, size_t len)
{
    for (size_t i = 0; i < len; i++) {
        char c = shape[i];

        if (c == '"') {
            if (g->after_quote)
                add_to_name(g, c);
            else if (!g->in_quotes)
                end_name(g);
            g->after_quote = g->in_quotes;
            g->in_quotes = !g->in_quotes;
            g->quoted = true;
            continue;
        }
        if (g->after_quote)
            end_name(g);
        g->after_quote = false;
        if (g->in_quotes || is_word_byte(c)) {
            add_to_name(g, c);
        } else {
            end_name(g);
            if (c != ' ')
                read_symbol(g, c);
        }
    }
}

bool
glance_finish(struct glance *g, uint8_t notes)
{
    struct draft *d = &g->draft;

    end_name(g);
    end_target(g);
    if (notes & SCAN_NO_BALANCE)
        d->flags |= SQL_NO_BALANCE;
    if (notes & SCAN_LOST) {
        d->kind = SQL_OTHER;
        d->flags |= ANY_CHANGE | SQL_COPY_IN;
        d->pins |= ANY_STATE;
    }
    /* Its strings went unread, and any of them could be 'now'. */
    d->flags |= SQL_WRITES | SQL_SHOWS_TRANSACTION | SQL_USES_PLANS;
    if (d->kind == SQL_EMPTY)
        d->kind = SQL_OTHER;
    if (d->kind == SQL_OTHER || g->involved || (notes & SCAN_ALTERED_NAME))
        d->flags |= SQL_UNPARSED | SQL_WRITES_ANYTHING;
    return !(d->flags & SQL_UNPARSED);
}
