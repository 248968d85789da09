/* statement.c - prepared statements, and the names that one client has for them */
#include "session/state/statement.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static struct statement *shared_statements;

uint64_t
unique_id(void)
{
    static uint64_t last;

    return ++last;
}

static const uint8_t *
add_to_key(struct statement *st, const void *bytes, size_t len)
{
    uint8_t *at = st->key + st->key_len;

    if (len > 0)
        memcpy(at, bytes, len);
    st->key_len += (uint32_t)len;
    return at;
}

static struct statement *
build(const struct statement_source *from, const uint8_t *shape, size_t result_type_len)
{
    uintptr_t settings = (uintptr_t)from->parsed_under;
    size_t types_len = (size_t)from->type_count * 4;
    struct statement *st =
        recycled_alloc(sizeof *st + sizeof settings + sizeof from->generation + from->text_len + 1 +
                       sizeof from->type_count + types_len + result_type_len);

    *st = (struct statement){
        .refs = 1,
        .id = unique_id(),
        .facts = sql_facts_ref(from->facts),
        .parsed_under = settings_ref(from->parsed_under),
        .generation = from->generation,
        .movable = from->movable,
        .unshared = from->unshared,
        .from_sql = from->from_sql,
        .type_count = from->type_count,
        .text_len = (uint32_t)from->text_len,
        .result_type_len = (uint32_t)result_type_len,
    };
    add_to_key(st, &settings, sizeof settings);
    add_to_key(st, &from->generation, sizeof from->generation);
    st->text = (const char *)add_to_key(st, from->text, from->text_len);
    add_to_key(st, "", 1);
    add_to_key(st, &from->type_count, sizeof from->type_count);
    st->types = add_to_key(st, from->types, types_len);
    st->result_type = add_to_key(st, shape, result_type_len);
    return st;
}

struct statement *
statement_new(const struct statement_source *source)
{
    return build(source, NULL, 0);
}

struct statement *
statement_described(const struct statement *st, struct reader types, const struct buf *shape,
                    const struct settings *parsed_under, bool share)
{
    struct statement_source source = {.text = st->text,
                                      .text_len = st->text_len,
                                      .facts = st->facts,
                                      .parsed_under = parsed_under,
                                      .generation = st->generation,
                                      .movable = true,
                                      .unshared = st->unshared,
                                      .from_sql = st->from_sql};

    source.type_count = read_u16(&types);
    source.types = read_bytes(&types, (size_t)source.type_count * 4);
    if (types.bad)
        return NULL;

    struct statement *made = build(&source, buf_head(shape), buf_len(shape));
    struct statement *twin;

    made->described = true;
    if (!share || made->unshared)
        return made;
    HASH_FIND(hh, shared_statements, made->key, made->key_len, twin);
    if (twin) {
        statement_unref(made);
        return statement_ref(twin);
    }
    snprintf(made->alias, sizeof made->alias, "pgproxy:%" PRIu64, made->id);
    HASH_ADD_KEYPTR(hh, shared_statements, made->key, made->key_len, made);
    return made;
}

struct statement *
statement_ref(struct statement *st)
{
    if (st)
        st->refs++;
    return st;
}

void
statement_unref(struct statement *st)
{
    if (!st || --st->refs > 0)
        return;
    if (st->alias[0])
        HASH_DEL(shared_statements, st);
    sql_facts_unref(st->facts);
    settings_unref(st->parsed_under);
    recycled_free(st, sizeof *st + st->key_len);
}

void
statement_assign(struct statement **holder, struct statement *st)
{
    statement_ref(st);
    statement_unref(*holder);
    *holder = st;
}

void
result_type_of(const struct message *description, struct buf *shape)
{
    struct reader r = message_body(description);

    if (description->type != 'T')
        return;
    put_u8(shape, 'T');
    for (unsigned columns = read_u16(&r); columns > 0 && !r.bad; columns--) {
        put_string(shape, read_string(&r, NULL));
        read_bytes(&r, 6); /* the table and column that it comes from */
        put_u32(shape, read_u32(&r));
        read_u16(&r);
        put_u32(shape, read_u32(&r));
        read_u16(&r);
    }
}

bool
statement_has_result_type(const struct statement *st, const struct buf *shape)
{
    return buf_len(shape) == st->result_type_len &&
           (st->result_type_len == 0 ||
            memcmp(buf_head(shape), st->result_type, st->result_type_len) == 0);
}

struct name *
names_find(struct names *names, const char *text)
{
    size_t len = bounded_length(text, NAME_SIZE - 1);
    struct name *name = &names->unnamed;

    if (len > 0)
        HASH_FIND(hh, names->table, text, len, name);
    return name;
}

struct name *
names_add(struct names *names, const char *text)
{
    struct name *name = names_find(names, text);

    if (!name) {
        name = xcalloc(1, sizeof *name);
        copy_text(name->text, sizeof name->text, text);
        HASH_ADD_STR(names->table, text, name);
    }
    return name;
}

static void
account_for(struct names *names, const struct statement *st, int sign)
{
    if (st) {
        names->count += (size_t)sign;
        names->bytes += (size_t)sign * st->key_len;
        names->immovable += (unsigned)sign * !st->movable;
    }
}

void
names_set(struct names *names, struct name *name, struct statement *st)
{
    bool named = name != &names->unnamed;

    if (named) {
        account_for(names, name->statement, -1);
        account_for(names, st, +1);
        if (name->statement && !st)
            names->mark = unique_id();
    }
    statement_assign(&name->statement, st);
    if (named && !st && name->in_flight == 0) {
        HASH_DEL(names->table, name);
        free(name);
    }
}

void
names_drop(struct names *names, uint32_t attempt)
{
    for (struct name *name = names->table, *next; name; name = next) {
        next = name->hh.next;
        if (attempt == 0 || name->attempt == attempt)
            names_set(names, name, NULL);
    }
}

void
name_send(struct name *name, struct statement *next, uint32_t unit)
{
    statement_assign(&name->next, next);
    name->in_flight++;
    name->unit = unit;
}

void
name_answer(struct name *name)
{
    if (--name->in_flight == 0)
        statement_assign(&name->next, NULL);
}

struct name_view
names_view(struct names *names, const char *text, uint32_t unit)
{
    const struct name *name = names_find(names, text);

    if (!name)
        return (struct name_view){0};
    if (name->in_flight == 0)
        return (struct name_view){.statement = name->statement};
    /* A message runs only if all before it in its unit have succeeded. */
    if (name->unit == unit)
        return (struct name_view){.statement = name->next, .fresh = true};
    return (struct name_view){.busy = true};
}
