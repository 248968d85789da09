/* lines.h - lines of text as editors on any system leave them */
#pragma once

#include <ctype.h>
#include <string.h>

/* The size of the space, no-break space or byte-order mark here, or 0. */
static inline size_t
line_space(const char *text)
{
    if (strncmp(text, "\xEF\xBB\xBF", 3) == 0)
        return 3;
    return strncmp(text, "\xC2\xA0", 2) == 0 ? 2 : isspace((unsigned char)*text) != 0;
}

static inline const char *
line_skip_space(const char *text)
{
    for (size_t len; (len = line_space(text)) > 0;)
        text += len;
    return text;
}

/* Cuts off the next line, which ends with LF, CRLF or CR, and counts it. NULL at the end. */
static inline char *
line_next(char **rest, int *number)
{
    char *line = *rest, *end = line + strcspn(line, "\r\n");

    if (!*line)
        return NULL;
    *rest = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
    *end = '\0';
    ++*number;
    return line;
}
