/* unquote.c - undoes doubled quotes, continuations and escapes */
#include "sql/unquote.h"

#include <string.h>

#include "sql/scan.h"

#define HIGH_SURROGATE 0xd800
#define LOW_SURROGATE 0xdc00
#define LAST_CODE_POINT 0x10ffff

enum spelling {
    DOLLAR_QUOTED,
    STANDARD,
    WITH_ESCAPES,
    WITH_UNICODE,
};

struct unquoting {
    const uint8_t *next, *end;
    char *out;
    size_t room;
    uint32_t surrogate; /* a first half that awaits its second */
    bool bad;
};

static enum spelling
spelling_of(const char *text, struct span literal, struct sql_dialect dialect)
{
    const char *quote = literal.start - 1;

    if (*quote != '\'')
        return DOLLAR_QUOTED;
    if (quote - text >= 1 && quote[-1] == '&')
        return WITH_UNICODE;
    if (quote - text >= 2 && to_lower(quote[-1]) == 'e' && !is_word_byte(quote[-2]))
        return WITH_ESCAPES;
    return dialect.backslash_escapes ? WITH_ESCAPES : STANDARD;
}

static void
put_byte(struct unquoting *u, uint32_t byte)
{
    u->bad |= u->room == 0 || (uint8_t)byte == 0 || u->surrogate;
    if (!u->bad) {
        *u->out++ = (char)byte;
        u->room--;
    }
}

static void
put_code_point(struct unquoting *u, uint32_t c)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    uint32_t half = c & ~0x3ffU;

    if (half == HIGH_SURROGATE && !u->surrogate) {
        u->surrogate = c;
        return;
    }
    if (half == LOW_SURROGATE && u->surrogate) {
        c = 0x10000 + ((u->surrogate & 0x3ff) << 10 | (c & 0x3ff));
        u->surrogate = 0;
    } else {
        u->bad |= half == LOW_SURROGATE || c > LAST_CODE_POINT;
    }

    int more = (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
    put_byte(u, leads[more] | c >> 6 * more);
    while (more-- > 0)
        put_byte(u, 0x80 | (c >> 6 * more & 0x3f));
}

/* The next byte as a digit; 16 if it is none. */
static uint32_t
peek_digit(const struct unquoting *u)
{
    uint8_t c = u->next < u->end ? (uint8_t)to_lower(*u->next) : 0;

    if (is_digit(c))
        return (uint32_t)c - '0';
    return c >= 'a' && c <= 'f' ? (uint32_t)c - 'a' + 10 : 16;
}

static uint32_t
read_digits(struct unquoting *u, uint32_t base, int least, int most)
{
    uint32_t value = 0;
    int count = 0;

    for (; count < most && peek_digit(u) < base; count++, u->next++)
        value = value * base + peek_digit(u);
    u->bad |= count < least;
    return value;
}

static bool
accept(struct unquoting *u, char c)
{
    bool found = u->next < u->end && *u->next == (uint8_t)c;

    u->next += found;
    return found;
}

/* Each of these starts just after a backslash. */
static void
read_escape(struct unquoting *u)
{
    static const char letters[] = "bfnrt", controls[] = "\b\f\n\r\t";

    if (peek_digit(u) < 8) {
        put_byte(u, read_digits(u, 8, 1, 3));
    } else if (accept(u, 'x')) {
        put_byte(u, peek_digit(u) < 16 ? read_digits(u, 16, 1, 2) : 'x');
    } else if (accept(u, 'u')) {
        put_code_point(u, read_digits(u, 16, 4, 4));
    } else if (accept(u, 'U')) {
        put_code_point(u, read_digits(u, 16, 8, 8));
    } else if (u->next == u->end) {
        u->bad = true;
    } else if (*u->next < 0x80) {
        const char *letter = strchr(letters, *u->next);

        put_byte(u, letter ? (uint8_t)controls[letter - letters] : *u->next);
        u->next++;
    }
}

static void
read_unicode_escape(struct unquoting *u)
{
    if (accept(u, '\\'))
        put_byte(u, '\\');
    else if (accept(u, '+'))
        put_code_point(u, read_digits(u, 16, 6, 6));
    else
        put_code_point(u, read_digits(u, 16, 4, 4));
}

/* Passes the spacing and line comments between two parts, and the quote that opens the second. */
static void
skip_gap(struct unquoting *u)
{
    for (bool in_comment = false; u->next < u->end;) {
        uint8_t c = *u->next++;

        if (c == '\'' && !in_comment)
            return;
        in_comment = c == '-' || (in_comment && c != '\n' && c != '\r');
    }
}

static void
read_character(struct unquoting *u, enum spelling spelling, struct sql_dialect dialect)
{
    uint8_t c = *u->next++;

    if (c == '\'' && spelling != DOLLAR_QUOTED && !accept(u, '\'')) {
        skip_gap(u);
    } else if (c == '\\' && spelling == WITH_ESCAPES) {
        read_escape(u);
    } else if (c == '\\' && spelling == WITH_UNICODE) {
        read_unicode_escape(u);
    } else {
        put_byte(u, c);
        if (begins_pair(dialect, c) && u->next < u->end && *u->next >= '0')
            put_byte(u, *u->next++);
    }
}

bool
literal_unquote(const char *text, struct span literal, struct sql_dialect dialect, char *value,
                size_t size)
{
    const uint8_t *start = (const uint8_t *)literal.start;
    struct unquoting u = {
        .next = start, .end = start + literal.len, .out = value, .room = size - 1};

    if (literal.start == text)
        return false;
    for (enum spelling spelling = spelling_of(text, literal, dialect); u.next < u.end && !u.bad;)
        read_character(&u, spelling, dialect);
    *u.out = '\0';
    return !u.bad && !u.surrogate;
}
