/* problems.c - errors and warnings about a configuration */
#include "config/problems.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/buf.h"

#define UNLISTED_FORMAT "%zu more problems are not listed"

void
problem_add(struct problems *problems, enum log_level level, struct place place, const char *format,
            ...)
{
    char message[1024];
    struct buf text = {0};
    va_list args;

    problems->errors += level == LEVEL_ERROR;
    if (problems->count == MAX_PROBLEMS) {
        problems->unlisted++;
        return;
    }
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);

    buf_printf(&text, "%s", place.file);
    if (place.line)
        buf_printf(&text, ":%d", place.line);
    if (place.column)
        buf_printf(&text, ":%d", place.column);
    buf_printf(&text, ": %s", message);
    problems->items[problems->count++] = (struct problem){level, xstrdup(buf_text(&text))};
    buf_free(&text);
}

void
problems_print(const struct problems *problems)
{
    for (size_t i = 0; i < problems->count; i++) {
        const struct problem *problem = &problems->items[i];

        fprintf(stderr, "%s:  %s\n", problem->level == LEVEL_ERROR ? "ERROR" : "WARNING",
                problem->text);
    }
    if (problems->unlisted)
        fprintf(stderr, UNLISTED_FORMAT "\n", problems->unlisted);
}

void
problems_log(const struct problems *problems)
{
    for (size_t i = 0; i < problems->count; i++)
        log_at(problems->items[i].level, "%s", problems->items[i].text);
    if (problems->unlisted)
        log_at(LEVEL_WARNING, UNLISTED_FORMAT, problems->unlisted);
}

void
problems_free(struct problems *problems)
{
    for (size_t i = 0; i < problems->count; i++)
        free(problems->items[i].text);
    problems->count = problems->errors = problems->unlisted = 0;
}

/* Levenshtein's, over the first NAME_SIZE bytes of b and ignoring case. */
static size_t
edit_distance(const char *a, const char *b)
{
    size_t row[NAME_SIZE + 1];
    size_t len = bounded_length(b, NAME_SIZE);

    for (size_t j = 0; j <= NAME_SIZE; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;

        for (size_t j = 1; j <= len; j++) {
            bool same = tolower((unsigned char)*a) == tolower((unsigned char)b[j - 1]);
            size_t replace = diagonal + !same;
            size_t skip = MIN(row[j], row[j - 1]) + 1;

            diagonal = row[j];
            row[j] = MIN(replace, skip);
        }
    }
    return row[len];
}

void
nearest_offer(struct nearest *nearest, const char *candidate)
{
    size_t distance = edit_distance(candidate, nearest->wanted);

    if (!nearest->best || distance < nearest->distance) {
        nearest->best = candidate;
        nearest->distance = distance;
    }
}
