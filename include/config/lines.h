/* lines.h - lines of text as editors on any system leave them */
#pragma once

#include <ctype.h>

#include "base/util.h"

/*
 * The size of the space, no-break space or byte-order mark here, or 0. Files that were joined or
 * pasted together have the last two anywhere.
 */
static inline size_t
line_space(const char *text)
{
    if (starts_with(text, "\xEF\xBB\xBF"))
        return 3;
    return starts_with(text, "\xC2\xA0") ? 2 : isspace((unsigned char)*text) != 0;
}

static inline const char *
line_skip_space(const char *text)
{
    for (size_t len; (len = line_space(text)) > 0;)
        text += len;
    return text;
}

/* The length of the text without the spaces at its end. */
static inline size_t
line_trimmed_length(const char *text)
{
    size_t len = 0;

    for (const char *at = text; *(at = line_skip_space(at));)
        len = (size_t)(++at - text);
    return len;
}

static inline bool
line_has_outer_space(const char *text)
{
    return line_space(text) > 0 || text[line_trimmed_length(text)];
}

/* Cuts off the next line, which ends with LF, CRLF or CR, and counts it. NULL at the end. */
static inline char *
line_next(char **rest, int *number)
{
    char *line = *rest, *end = line + strcspn(line, "\r\n");

    if (!*line)
        return NULL;
    *rest = end + (starts_with(end, "\r\n") ? 2 : *end != '\0');
    *end = '\0';
    ++*number;
    return line;
}
