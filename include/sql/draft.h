/* draft.h - facts under construction, and the counted objects that they become */
#pragma once

#include "base/buf.h"
#include "sql/facts.h"

#define DRAFT_MAX_NAMES 512 /* relations, and again functions; past it the facts turn cautious */

/* Something that a shape cannot tell, because it depends on one of the text's strings. */
enum question_kind {
    ASK_SETTING_CHANGED, /* the string names the step's setting */
    ASK_SETTING_CHANGED_LOCALLY,
    ASK_SETTING_READ,
    ASK_SEARCH_PATH,
    ASK_DATABASE,    /* the string names the step's database */
    ASK_TRANSACTION, /* the string names the step's transaction */
    ASK_CODE,
};

struct question {
    enum question_kind kind;
    uint32_t at;   /* in the shape */
    uint32_t step; /* the index of the step that was added next */
};

/* Start from zero. */
struct draft {
    enum sql_kind kind;
    uint32_t flags, pins;
    struct buf relations, functions; /* struct sql_name */
    struct buf steps;                /* struct sql_step */
    struct buf questions;            /* struct question */
    struct buf strings;              /* char *: what draft_keep() gave out */
};

/* A copy with a NUL after it, which lasts until the draft is sealed. */
char *draft_keep(struct draft *d, const char *text, size_t len);

/* These copy the names, and ignore one that is already listed. */
void draft_add_relation(struct draft *d, const char *schema, const char *name, bool written);
void draft_add_function(struct draft *d, const char *schema, const char *name);
/* The step's name must last until the draft is sealed. */
void draft_add_step(struct draft *d, struct sql_step step);
void draft_ask(struct draft *d, enum question_kind kind, uint32_t at);

/* Both leave the draft owning nothing. */
const struct sql_facts *draft_seal(struct draft *d);
void draft_discard(struct draft *d);

const struct question *facts_questions(const struct sql_facts *facts, size_t *count);
size_t facts_size(const struct sql_facts *facts);
