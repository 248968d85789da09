/*
 * glance.h - facts from a shape's words alone, in constant space
 *
 * These are exact for one plain write and cautious for all else. Every semicolon is taken to end a
 * statement: those inside a rule or a BEGIN ATOMIC body can only add to the caution.
 */
#pragma once

#include "sql/draft.h"

enum glance_target {
    TARGET_NONE,
    TARGET_AFTER_KEYWORD,
    TARGET_NEXT,
    TARGET_READ
};

/* Start from zero. */
struct glance {
    struct draft draft;
    size_t statements;
    bool involved; /* there is more to it than a write to one table */

    char name[NAME_SIZE]; /* being read */
    size_t name_len;
    bool in_quotes, quoted, after_quote;

    /* In this statement. Each is empty unless the token in that place was a name. */
    size_t words;
    char first[NAME_SIZE], last[NAME_SIZE];
    char schema[NAME_SIZE]; /* written before the last */
    bool last_quoted, after_dot;
    bool callable; /* a bracket after the last would make it a call */
    bool updates;
    enum glance_target target;
};

void glance_feed(struct glance *g, const char *shape, size_t len);
/* Completes the draft, given the scanner's notes. Returns whether the text is one plain write. */
bool glance_finish(struct glance *g, uint8_t notes);
