/* draft.c - builds facts, and packs each with its arrays and names into one allocation */
#include "sql/draft.h"

#include <stdlib.h>

#define UNREAD_FLAGS (SQL_WRITES | SQL_WRITES_ANYTHING | SQL_UNPARSED | SQL_USES_PLANS)

struct sealed {
    struct sql_facts facts;
    size_t references, size;
    size_t question_count;
    const struct question *questions;
};

static uint64_t last_id;

static struct sealed *
sealed_of(const struct sql_facts *facts)
{
    return CONTAINER_OF(facts, struct sealed, facts);
}

char *
draft_keep(struct draft *d, const char *text, size_t len)
{
    char *copy = xmalloc(len + 1);

    memcpy(copy, text, len);
    copy[len] = '\0';
    buf_append(&d->strings, &copy, sizeof copy);
    return copy;
}

static bool
same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

/* Returns false if the list is full. */
static bool
add_name(struct draft *d, struct buf *list, struct sql_name name)
{
    struct sql_name *names = (struct sql_name *)buf_head(list);
    size_t count = buf_len(list) / sizeof name;

    for (size_t i = 0; i < count; i++) {
        if (same_text(names[i].name, name.name) && same_text(names[i].schema, name.schema)) {
            names[i].written |= name.written;
            return true;
        }
    }
    if (count == DRAFT_MAX_NAMES)
        return false;
    name.name = draft_keep(d, name.name, strlen(name.name));
    if (name.schema)
        name.schema = draft_keep(d, name.schema, strlen(name.schema));
    buf_append(list, &name, sizeof name);
    return true;
}

void
draft_add_relation(struct draft *d, const char *schema, const char *name, bool written)
{
    if (!add_name(d, &d->relations, (struct sql_name){schema, name, written}))
        d->flags |= UNREAD_FLAGS;
}

void
draft_add_function(struct draft *d, const char *schema, const char *name)
{
    if (!add_name(d, &d->functions, (struct sql_name){schema, name, false})) {
        d->flags |= UNREAD_FLAGS;
        d->pins |= PIN_OPAQUE;
    }
}

void
draft_add_step(struct draft *d, struct sql_step step)
{
    buf_append(&d->steps, &step, sizeof step);
}

void
draft_ask(struct draft *d, enum question_kind kind, uint32_t at)
{
    struct question question = {kind, at, (uint32_t)(buf_len(&d->steps) / sizeof(struct sql_step))};

    buf_append(&d->questions, &question, sizeof question);
}

void
draft_discard(struct draft *d)
{
    char **strings = (char **)buf_head(&d->strings);

    for (size_t i = 0; i < buf_len(&d->strings) / sizeof *strings; i++)
        free(strings[i]);
    buf_free(&d->strings);
    buf_free(&d->relations);
    buf_free(&d->functions);
    buf_free(&d->steps);
    buf_free(&d->questions);
}

/* Copies a string to *next and points at the copy; with no next, only measures it. */
static size_t
pack_string(const char **string, char **next)
{
    size_t size = *string ? strlen(*string) + 1 : 0;

    if (next && size > 0) {
        *string = memcpy(*next, *string, size);
        *next += size;
    }
    return size;
}

static size_t
pack_strings(struct draft *d, char **next)
{
    struct buf *lists[] = {&d->relations, &d->functions};
    struct sql_step *steps = (struct sql_step *)buf_head(&d->steps);
    size_t size = 0;

    for (size_t list = 0; list < ARRAY_LEN(lists); list++) {
        struct sql_name *names = (struct sql_name *)buf_head(lists[list]);

        for (size_t i = 0; i < buf_len(lists[list]) / sizeof *names; i++) {
            size += pack_string(&names[i].schema, next);
            size += pack_string(&names[i].name, next);
        }
    }
    for (size_t i = 0; i < buf_len(&d->steps) / sizeof *steps; i++)
        size += pack_string(&steps[i].name, next);
    return size;
}

static const void *
pack_array(const struct buf *array, char **next)
{
    char *start = *next;

    if (buf_len(array) > 0)
        memcpy(start, buf_head(array), buf_len(array));
    *next += buf_len(array);
    return start;
}

const struct sql_facts *
draft_seal(struct draft *d)
{
    size_t arrays = buf_len(&d->relations) + buf_len(&d->functions) + buf_len(&d->steps) +
                    buf_len(&d->questions);
    size_t size = sizeof(struct sealed) + arrays + pack_strings(d, NULL);
    struct sealed *sealed = xmalloc(size);
    char *next_array = (char *)(sealed + 1);
    char *next_string = next_array + arrays;
    bool more_than_a_read = d->pins ||
                            (d->flags & (SQL_WRITES | SQL_LOCKS_ROWS | SQL_SETS_LOCALLY)) ||
                            buf_len(&d->steps) > 0;

    pack_strings(d, &next_string);
    sealed->facts = (struct sql_facts){
        .id = ++last_id,
        .kind = d->kind == SQL_READ && more_than_a_read ? SQL_OTHER : d->kind,
        .flags = d->flags,
        .pins = d->pins,
        .relation_count = (uint32_t)(buf_len(&d->relations) / sizeof(struct sql_name)),
        .function_count = (uint32_t)(buf_len(&d->functions) / sizeof(struct sql_name)),
        .step_count = (uint32_t)(buf_len(&d->steps) / sizeof(struct sql_step)),
    };
    sealed->facts.relations = pack_array(&d->relations, &next_array);
    sealed->facts.functions = pack_array(&d->functions, &next_array);
    sealed->facts.steps = pack_array(&d->steps, &next_array);
    sealed->questions = pack_array(&d->questions, &next_array);
    sealed->question_count = buf_len(&d->questions) / sizeof(struct question);
    sealed->references = 1;
    sealed->size = size;
    draft_discard(d);
    return &sealed->facts;
}

const struct question *
facts_questions(const struct sql_facts *facts, size_t *count)
{
    *count = sealed_of(facts)->question_count;
    return sealed_of(facts)->questions;
}

size_t
facts_size(const struct sql_facts *facts)
{
    return sealed_of(facts)->size;
}

const struct sql_facts *
sql_facts_ref(const struct sql_facts *facts)
{
    if (sealed_of(facts)->size > 0)
        sealed_of(facts)->references++;
    return facts;
}

void
sql_facts_unref(const struct sql_facts *facts)
{
    if (facts && sealed_of(facts)->size > 0 && --sealed_of(facts)->references == 0)
        free(sealed_of(facts));
}

/* Its size of 0 exempts it from counting, so callers may release it or not. */
const struct sql_facts *
sql_facts_unknown(void)
{
    static struct sealed unknown = {
        .facts = {.id = UINT64_MAX, .kind = SQL_OTHER, .flags = UNREAD_FLAGS}};

    return &unknown.facts;
}
