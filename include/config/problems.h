/* problems.h - all that is wrong with a configuration, gathered so that it is reported at once */
#pragma once

#include "base/log.h"

#define MAX_PROBLEMS 400

/* line and column count from 1; 0 leaves them out. */
struct place {
    const char *file;
    int line, column;
};

/* Start from zero. Problems beyond MAX_PROBLEMS are counted but not kept. */
struct problems {
    size_t count, errors, unlisted;
    struct problem {
        enum log_level level;
        char *text;
    } items[MAX_PROBLEMS];
};

void problem_add(struct problems *problems, enum log_level level, struct place place,
                 const char *format, ...) PRINTF_LIKE(4, 5);
#define problem_error(problems, ...) problem_add(problems, LEVEL_ERROR, __VA_ARGS__)
#define problem_warning(problems, ...) problem_add(problems, LEVEL_WARNING, __VA_ARGS__)

void problems_print(const struct problems *problems); /* on stderr */
void problems_log(const struct problems *problems);
void problems_free(struct problems *problems);

/* Finds what a misspelt name was meant to be: set wanted, offer each candidate, read best. */
struct nearest {
    const char *wanted;
    const char *best;
    size_t distance;
};

void nearest_offer(struct nearest *nearest, const char *candidate);
