/* text.c - showing bytes that somebody else chose */
#include "base/text.h"

#include <ctype.h>
#include <strings.h>

size_t
utf8_length(const uint8_t *text)
{
    static const uint32_t least[] = {[2] = 0xA0, [3] = 0x800, [4] = 0x10000};
    size_t len = (size_t)__builtin_clz(~((uint32_t)text[0] << 24));

    if (len < 2 || len > 4)
        return 0;

    uint32_t code = text[0] & (0x7FU >> len);
    for (size_t i = 1; i < len; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3FU);
    }
    return code >= least[len] && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF) ? len : 0;
}

void
put_printable(struct buf *out, const char *text)
{
    for (const uint8_t *next = (const uint8_t *)text; *next;) {
        bool plain = *next >= ' ' && *next < 0x7F && !(*next == '\\' && next[1] == 'x');
        size_t len = plain ? 1 : utf8_length(next);

        if (len > 0)
            buf_append(out, next, len);
        else
            buf_printf(out, "\\x%02x", *next);
        next += MAX(len, 1);
    }
}

/* A string in any of SQL's forms; or, as in a connection string, anything after "=" but $1. */
static bool
value_follows(const char *next, const char *end)
{
    bool assigned = false;

    for (; next < end && (isspace((unsigned char)*next) || *next == '='); next++)
        assigned |= *next == '=';
    if (end - next < 2)
        return assigned;
    if (next[0] == '$')
        return !isdigit((unsigned char)next[1]);
    return assigned || next[0] == '\'' || strncasecmp(next, "e'", 2) == 0 ||
           strncasecmp(next, "u&", 2) == 0;
}

size_t
length_before_password(const char *text, size_t len)
{
    static const char word[] = "password";
    const size_t word_len = sizeof word - 1;

    for (size_t end = word_len; end < len; end++) {
        if (strncasecmp(text + end - word_len, word, word_len) == 0 &&
            value_follows(text + end, text + len))
            return end;
    }
    return len;
}
