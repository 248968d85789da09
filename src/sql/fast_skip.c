/* fast_skip.c - skips what can neither call a function nor end a statement */
#include "sql/fast_skip.h"

#include <string.h>

#include "sql/scan.h"

#define LONGEST_WORD 16 /* so that pg_prepared_statements is never skipped */

static const bool skippable[256] = {
    ['\t' ... '\r'] = true, [' '] = true, ['0' ... '9'] = true, [','] = true,
    ['.'] = true,           [':'] = true, ['('] = true,         [')'] = true,
};

/* Each returns the end of what begins at p, or NULL if it must be read in the ordinary way. */

static const uint8_t *
skip_string(const uint8_t *p, const uint8_t *end)
{
    const uint8_t *quote = memchr(p + 1, '\'', (size_t)(end - p - 1));

    return quote ? quote + 1 : NULL;
}

/* NULL, DEFAULT or the type of a cast: a word that ends its column. */
static const uint8_t *
skip_word(const uint8_t *p, const uint8_t *end)
{
    const uint8_t *stop = p + MIN(end - p, LONGEST_WORD);

    while (p < stop && (is_letter(*p) || is_digit(*p)))
        p++;
    return p < stop && (*p == ',' || *p == ')') ? p : NULL;
}

/* The sign of a number, or the dollar of a parameter. */
static const uint8_t *
skip_prefix(const uint8_t *p, const uint8_t *end)
{
    return end - p > 1 && is_digit(p[1]) ? p + 1 : NULL;
}

const uint8_t *
fast_skip_rows(const uint8_t *p, const uint8_t *end, struct sql_dialect dialect)
{
    for (;;) {
        const uint8_t *next;

        while (p < end && skippable[*p])
            p++;
        if (p == end)
            return p;
        if (*p == '\'')
            next = dialect.backslash_escapes ? NULL : skip_string(p, end);
        else if (*p == '-' || *p == '$')
            next = skip_prefix(p, end);
        else
            next = skip_word(p, end);
        if (!next)
            return p;
        p = next;
    }
}
