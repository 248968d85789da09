/* syntax.c - lines of the form name = value, and include */
#include "config/syntax.h"

#include <ctype.h>
#include <stdlib.h>

#define MAX_INCLUDE_DEPTH 10
#define MAX_INCLUDES 100

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define NO_BREAK_SPACE "\xC2\xA0"
#define CURLY_QUOTE_START "\xE2\x80"

/* One file that is being read. */
struct open_file {
    char *text;
    char *next; /* the start of the next line */
    struct place place;
};

static bool
starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Files that were joined or pasted together have byte-order marks and no-break spaces anywhere. */
static size_t
space_at(const char *text)
{
    if (starts_with(text, BYTE_ORDER_MARK))
        return strlen(BYTE_ORDER_MARK);
    if (starts_with(text, NO_BREAK_SPACE))
        return strlen(NO_BREAK_SPACE);
    return isspace((unsigned char)*text) ? 1 : 0;
}

static const char *
skip_space(const char *text)
{
    for (size_t len; (len = space_at(text)) > 0;)
        text += len;
    return text;
}

static bool
at_line_end(const char *text)
{
    text = skip_space(text);
    return *text == '\0' || *text == '#';
}

/* Copies what is between the quotes. Returns what follows them, or NULL if they are not closed. */
static const char *
unquote(const char *text, bool backslash_protects, char *out)
{
    char quote = *text++;

    while (*text) {
        if (backslash_protects && text[0] == '\\' && text[1]) {
            *out++ = *text++; /* the backslash stays: patterns and shell commands need it */
        } else if (*text == quote && *++text != quote) {
            *out = '\0';
            return text;
        }
        *out++ = *text++;
    }
    return NULL;
}

/* These return what is wrong, or NULL. They never quote the value, which may be a password. */
static const char *
read_quoted(const char *text, char *out)
{
    const char *rest = unquote(text, true, out);

    if (!rest || !at_line_end(rest))
        rest = unquote(text, false, out); /* the value may end with a backslash */
    if (!rest)
        return "has no closing quote";
    return at_line_end(rest) ? NULL : "has text after its closing quote";
}

static const char *
read_bare(const char *text, char *out)
{
    bool number = isdigit((unsigned char)*text); /* its unit may follow after a space */

    if (starts_with(text, CURLY_QUOTE_START))
        return "starts with a typographic quote; use '";
    if (*text == ':' || *text == '=')
        return "must follow a single \"=\"";
    while (!at_line_end(text)) {
        if (*text == '\'' || *text == '"')
            return "has no opening quote";
        if (space_at(text) && !number)
            return "has a space, so it needs quotes";
        text = skip_space(text);
        while (*text && !space_at(text) && !strchr("#'\"", *text))
            *out++ = *text++;
        if (!at_line_end(text))
            *out++ = ' ';
    }
    *out = '\0';
    return NULL;
}

static const char *
read_value(const char *text, char *out)
{
    text = skip_space(text);
    if (*text == '=')
        text = skip_space(text + 1);
    if (at_line_end(text))
        return "is missing; write '' for an empty one";
    return *text == '\'' || *text == '"' ? read_quoted(text, out) : read_bare(text, out);
}

/* NULL for a blank line, a comment or an error. */
static struct assignment *
read_line(struct reading *reading, const char *line, struct place place)
{
    size_t len = 0;

    if (at_line_end(line))
        return NULL;
    line = skip_space(line);
    while (isalnum((unsigned char)line[len]) || (len > 0 && line[len] && strchr("_-.", line[len])))
        len++;
    if (len == 0) {
        problem_error(reading->problems, place,
                      "expected the name of a setting, or \"#\" for a comment");
        return NULL;
    }

    char *name = arena_strndup(reading->arena, line, len);
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);

    char *value = arena_alloc(reading->arena, strlen(line) + 1);
    const char *fault = read_value(line + len, value);
    if (fault) {
        problem_error(reading->problems, place, "the value of \"%s\" %s", name, fault);
        return NULL;
    }

    struct assignment *assignment = arena_alloc(reading->arena, sizeof *assignment);
    *assignment = (struct assignment){.name = name, .value = value, .place = place};
    return assignment;
}

static void
remember(struct reading *reading, struct assignment *assignment)
{
    struct assignment *earlier;

    HASH_FIND_STR(reading->assignments, assignment->name, earlier);
    if (earlier)
        HASH_DEL(reading->assignments, earlier);
    HASH_ADD_KEYPTR(hh, reading->assignments, assignment->name, strlen(assignment->name),
                    assignment);
}

static bool
open_file(struct reading *reading, const char *path, struct place named_at, struct open_file *file)
{
    struct error err;
    size_t len;
    char *text = sources_fetch(reading->sources, path, &len, &err);

    if (!text) {
        problem_error(reading->problems, named_at, "%s", err.message);
        return false;
    }
    if (strlen(text) != len) {
        problem_error(reading->problems, (struct place){.file = path},
                      "the file has NUL bytes, as UTF-16 text does; save it as UTF-8");
        free(text);
        return false;
    }
    *file = (struct open_file){.text = text, .next = text, .place.file = path};
    return true;
}

static bool
open_included(struct reading *reading, const struct assignment *include, int depth,
              struct open_file *file)
{
    if (depth > MAX_INCLUDE_DEPTH) {
        problem_error(reading->problems, include->place,
                      "includes are nested more than %d deep; does a file include itself?",
                      MAX_INCLUDE_DEPTH);
        return false;
    }
    if (++reading->includes > MAX_INCLUDES) {
        problem_error(reading->problems, include->place, "there are more than %d includes",
                      MAX_INCLUDES);
        return false;
    }

    const char *directory = arena_dirname(reading->arena, include->place.file);
    return open_file(reading, arena_path(reading->arena, directory, include->value), include->place,
                     file);
}

/* A line ends with LF, CRLF or CR. */
static const char *
next_line(struct open_file *file)
{
    char *line = file->next;
    char *end = line + strcspn(line, "\r\n");

    if (!*line)
        return NULL;
    file->next = end + (starts_with(end, "\r\n") ? 2 : *end != '\0');
    *end = '\0';
    file->place.line++;
    return line;
}

bool
syntax_read(struct reading *reading, const char *path)
{
    struct open_file files[MAX_INCLUDE_DEPTH + 2];
    int depth = 0;

    if (!open_file(reading, path, (struct place){.file = "pgproxy"}, &files[0]))
        return false;
    while (depth >= 0) {
        const char *line = next_line(&files[depth]);

        if (!line) {
            free(files[depth--].text);
            continue;
        }

        struct assignment *assignment = read_line(reading, line, files[depth].place);
        if (!assignment)
            continue;
        if (strcmp(assignment->name, "include") != 0)
            remember(reading, assignment);
        else if (open_included(reading, assignment, depth + 1, &files[depth + 1]))
            depth++;
    }
    return true;
}

const struct assignment *
syntax_find(const struct reading *reading, const char *name)
{
    struct assignment *found;

    HASH_FIND_STR(reading->assignments, name, found);
    return found;
}

void
syntax_finish(struct reading *reading)
{
    HASH_CLEAR(hh, reading->assignments);
}
