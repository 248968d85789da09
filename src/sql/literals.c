/* literals.c - answers a shape's questions from one text, and places its steps in that text */
#include "sql/literals.h"

#include <strings.h>

#include "sql/builtin.h"
#include "sql/draft.h"
#include "sql/scan.h"
#include "sql/source.h"
#include "sql/unquote.h"

#define LONGEST_NAME 255
#define LONGEST_GID 199 /* as in PostgreSQL */

/* NULL for a string with escapes or continuations: no real name needs them. */
static char *
plain_name(struct draft *d, struct span literal)
{
    if (literal.len > LONGEST_NAME || memchr(literal.start, '\\', literal.len) ||
        memchr(literal.start, '\'', literal.len))
        return NULL;
    return draft_keep(d, literal.start, literal.len);
}

static const char *
setting_name(struct draft *d, struct span literal)
{
    char *name = plain_name(d, literal);

    for (char *c = name; c && *c; c++)
        *c = to_lower(*c);
    return name;
}

/* Returns the name if the setting can be carried. */
static const char *
judge_change(struct draft *d, const char *name)
{
    if (!name)
        d->pins |= PIN_OPAQUE;
    else if (strcmp(name, "seed") == 0)
        d->pins |= PIN_LASTING;
    else if (setting_ends_with_transaction(name))
        d->flags |= SQL_SETS_LOCALLY;
    else
        return name;
    return NULL;
}

static bool
starts_with_temp_schema(struct span path)
{
    const size_t len = strlen("pg_temp");

    while (path.len > 0 && (is_space(*path.start) || *path.start == '"'))
        path = (struct span){path.start + 1, path.len - 1};
    return path.len >= len && strncasecmp(path.start, "pg_temp", len) == 0 &&
           (path.len == len || !is_letter(path.start[len]));
}

static void
judge_code(struct draft *d, struct span literal, struct sql_step *role_step)
{
    char *code = draft_keep(d, literal.start, literal.len);
    size_t len = literal_undouble(literal, code);

    source_judge_block(d, code, len, role_step);
    source_add_names(d, code, len);
}

static const char *
transaction_name(struct draft *d, const char *text, struct span literal, struct sql_dialect dialect)
{
    char gid[LONGEST_GID + 1];

    if (!literal_unquote(text, literal, dialect, gid, sizeof gid))
        return NULL;
    return draft_keep(d, gid, strlen(gid));
}

static void
answer(struct draft *d, const struct question *question, const struct text_map *map,
       struct sql_dialect dialect)
{
    struct span literal = text_map_literal(map, question->at);
    struct sql_step *steps = (struct sql_step *)buf_head(&d->steps);
    const char *name;

    switch (question->kind) {
    case ASK_SETTING_CHANGED:
        steps[question->step].name = judge_change(d, setting_name(d, literal));
        break;
    case ASK_SETTING_CHANGED_LOCALLY:
        judge_change(d, setting_name(d, literal));
        break;
    case ASK_SETTING_READ:
        name = setting_name(d, literal);
        if (!name || setting_differs_by_node(name))
            d->flags |= SQL_SHOWS_NODE;
        break;
    case ASK_SEARCH_PATH:
        if (starts_with_temp_schema(literal))
            d->pins |= PIN_OPAQUE;
        break;
    case ASK_DATABASE:
        steps[question->step].name = plain_name(d, literal);
        break;
    case ASK_TRANSACTION:
        steps[question->step].name = transaction_name(d, map->text, literal, dialect);
        break;
    case ASK_CODE:
        judge_code(d, literal, &steps[question->step]);
        break;
    }
}

/* Comments stay with the body, since one of them may be a hint. */
static uint32_t
place_body(const struct text_map *map, uint32_t after_as)
{
    uint32_t start = map->offsets[after_as - 1] + 1;

    while (start < map->text_len && is_space(map->text[start]))
        start++;
    return start;
}

/* Also drops the steps that were left without the name they need. */
static void
place_steps(struct draft *d, const struct text_map *map)
{
    struct sql_step *steps = (struct sql_step *)buf_head(&d->steps);
    size_t kept = 0;

    for (size_t i = 0; i < buf_len(&d->steps) / sizeof *steps; i++) {
        struct sql_step step = steps[i];

        if (!step.name && !step.name_param && step.scope == SCOPE_NAMED &&
            (step.action == STEP_SET || step.action >= STEP_NEEDS_DATABASE))
            continue;
        if (step.action == STEP_PREPARE)
            step.body_start = place_body(map, step.body_start);
        step.end = map->offsets[step.end];
        steps[kept++] = step;
    }
    buf_truncate(&d->steps, kept * sizeof *steps);
}

const struct sql_facts *
literals_apply(const struct sql_facts *of_shape, const char *text, size_t len,
               struct sql_dialect dialect)
{
    size_t count;
    const struct question *questions = facts_questions(of_shape, &count);

    if (count == 0 && of_shape->step_count == 0)
        return of_shape;

    struct draft d = {.kind = of_shape->kind, .flags = of_shape->flags, .pins = of_shape->pins};
    struct text_map map;

    text_map_build(&map, text, len, dialect);
    buf_append(&d.steps, of_shape->steps, of_shape->step_count * sizeof *of_shape->steps);
    for (size_t i = 0; i < count; i++)
        answer(&d, &questions[i], &map, dialect);
    place_steps(&d, &map);
    text_map_free(&map);

    /* Where the strings added nothing, sharing lets callers keep what they know of these facts. */
    if (of_shape->step_count == 0 && d.flags == of_shape->flags && d.pins == of_shape->pins &&
        buf_len(&d.relations) + buf_len(&d.functions) == 0) {
        draft_discard(&d);
        return of_shape;
    }
    buf_append(&d.relations, of_shape->relations,
               of_shape->relation_count * sizeof(struct sql_name));
    buf_append(&d.functions, of_shape->functions,
               of_shape->function_count * sizeof(struct sql_name));
    const struct sql_facts *facts = draft_seal(&d);
    sql_facts_unref(of_shape);
    return facts;
}
