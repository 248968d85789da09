/* syntax.c - lines of the form name = value, and include */
#include "config/syntax.h"

#include <ctype.h>
#include <stdlib.h>

#include "config/lines.h"

#define MAX_INCLUDE_DEPTH 10
#define MAX_INCLUDES 100

#define CURLY_QUOTE_START "\xE2\x80"

/* One file that is being read. */
struct open_file {
    char *text;
    char *next; /* the start of the next line */
    struct place place;
};

static bool
at_line_end(const char *text)
{
    text = line_skip_space(text);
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
        if (line_space(text) && !number)
            return "has a space, so it needs quotes";
        text = line_skip_space(text);
        while (*text && !line_space(text) && !strchr("#'\"", *text))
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
    text = line_skip_space(text);
    if (*text == '=')
        text = line_skip_space(text + 1);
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
    line = line_skip_space(line);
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
    char *text = sources_fetch_text(reading->sources, path, &err);

    if (!text) {
        problem_error(reading->problems, named_at, "%s", err.message);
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

bool
syntax_read(struct reading *reading, const char *path)
{
    struct open_file files[MAX_INCLUDE_DEPTH + 2];
    int depth = 0;

    if (!open_file(reading, path, (struct place){.file = "pgproxy"}, &files[0]))
        return false;
    while (depth >= 0) {
        const char *line = line_next(&files[depth].next, &files[depth].place.line);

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
