/* password.c - the password, from .pcppass or the terminal */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/lines.h"
#include "ctl/ctl.h"

/* Cuts the next field off the line, in place, and undoes its escapes. */
static const char *
next_field(char **line, bool *wildcard)
{
    char *start = *line, *from = start, *to = start;

    *wildcard = strncmp(start, "*:", 2) == 0;
    for (; *from && *from != ':'; from++) {
        from += *from == '\\' && from[1];
        *to++ = *from;
    }
    *line = *from == ':' ? from + 1 : to;
    *to = '\0';
    return start;
}

static const char *
password_on(char *line, const struct invocation *call)
{
    const char *wanted[] = {call->host, call->port, call->user};
    bool wildcard;

    for (size_t i = 0; i < ARRAY_LEN(wanted); i++) {
        const char *field = next_field(&line, &wildcard);
        bool socket_as_localhost = i == 0 && strcmp(call->host, DEFAULT_SOCKET_DIR) == 0 &&
                                   strcmp(field, "localhost") == 0;

        if (!wildcard && !socket_as_localhost && strcmp(field, wanted[i]) != 0)
            return NULL;
    }
    return next_field(&line, &wildcard);
}

static FILE *
open_file(void)
{
    const char *named = getenv("PCPPASSFILE"), *home = getenv("HOME");
    struct buf path = {0};
    struct stat status;

    if (named)
        buf_printf(&path, "%s", named);
    else if (home)
        buf_printf(&path, "%s/.pcppass", home);

    FILE *file = fopen(buf_text(&path), "re");
    if (file && (fstat(fileno(file), &status) != 0 || status.st_mode & (S_IRWXG | S_IRWXO))) {
        fprintf(stderr,
                "WARNING:  \"%s\" is ignored, since others have access; make its mode 0600\n",
                buf_text(&path));
        fclose(file);
        file = NULL;
    }
    buf_free(&path);
    return file;
}

static char *
from_file(const struct invocation *call)
{
    FILE *file = open_file();
    const char *password = NULL;
    char *text = NULL;
    size_t size = 0;
    int number = 0;

    if (!file)
        return NULL;
    if (getdelim(&text, &size, '\0', file) > 0) {
        for (char *rest = text, *line; !password && (line = line_next(&rest, &number));) {
            line += line_skip_space(line) - line;
            password = line[0] == '#' ? NULL : password_on(line, call);
        }
    }

    char *found = password ? xstrdup(password) : NULL;
    free(text);
    fclose(file);
    return found;
}

char *
password_find(const struct invocation *call)
{
    char *found = call->always_prompt ? NULL : from_file(call);

    if (found)
        return found;

    const char *typed = call->never_prompt ? NULL : getpass("Password: ");
    return xstrdup(typed ? typed : "");
}
