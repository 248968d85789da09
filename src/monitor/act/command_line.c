/* command_line.c - placeholders, with values that stay text */
#include "monitor/act/command_line.h"

enum field {
    FIELD_ID,
    FIELD_PORT,
    FIELD_HOST,
    FIELD_DIRECTORY,
};

static const struct placeholder {
    char letter;
    enum field field;
    size_t node;  /* where in the job */
    int variable; /* for text */
    const char *name;
} placeholders[] = {
    {'d', FIELD_ID, offsetof(struct job, node), 0, NULL},
    {'p', FIELD_PORT, offsetof(struct job, node), 0, NULL},
    {'h', FIELD_HOST, offsetof(struct job, node), 0, "PGPROXY_NODE_HOST"},
    {'D', FIELD_DIRECTORY, offsetof(struct job, node), 1, "PGPROXY_NODE_DATA"},
    {'m', FIELD_ID, offsetof(struct job, main), 0, NULL},
    {'r', FIELD_PORT, offsetof(struct job, main), 0, NULL},
    {'H', FIELD_HOST, offsetof(struct job, main), 2, "PGPROXY_MAIN_HOST"},
    {'R', FIELD_DIRECTORY, offsetof(struct job, main), 3, "PGPROXY_MAIN_DATA"},
    {'M', FIELD_ID, offsetof(struct job, old_main), 0, NULL},
    {'P', FIELD_ID, offsetof(struct job, old_primary), 0, NULL},
    {'S', FIELD_PORT, offsetof(struct job, old_primary), 0, NULL},
    {'N', FIELD_HOST, offsetof(struct job, old_primary), 4, "PGPROXY_OLD_PRIMARY_HOST"},
};

static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./:@+-";

/* quote is the kind of quotation that is open at this point of the line, or 0. */
static void
put_text(struct command_line *line, const struct placeholder *p, const char *value, char quote)
{
    if (!*value) {
        buf_printf(&line->text, "%s", quote ? "" : "\"\"");
    } else if (value[strspn(value, plain)] == '\0') {
        buf_printf(&line->text, "%s", value);
    } else {
        const char *before = quote == '"' ? "" : quote ? "'\"" : "\"";
        const char *after = quote == '"' ? "" : quote ? "\"'" : "\"";

        buf_printf(&line->text, "%s${%s}%s", before, p->name, after);
        if (buf_len(&line->variables[p->variable]) == 0)
            buf_printf(&line->variables[p->variable], "%s=%s", p->name, value);
    }
}

static void
put_value(struct command_line *line, const struct placeholder *p, const struct job *job,
          const struct config *config, char quote)
{
    int16_t node;
    const struct node_config *c;

    memcpy(&node, (const char *)job + p->node, sizeof node);
    c = node == NO_NODE ? NULL : &config->nodes[node];
    if (p->field == FIELD_ID)
        buf_printf(&line->text, "%d", node);
    else if (!c || !c->configured)
        put_text(line, p, "", quote);
    else if (p->field == FIELD_PORT)
        buf_printf(&line->text, "%d", c->port);
    else
        put_text(line, p, p->field == FIELD_HOST ? c->hostname : c->data_directory, quote);
}

static const struct placeholder *
find_placeholder(char letter)
{
    for (size_t i = 0; i < ARRAY_LEN(placeholders); i++)
        if (placeholders[i].letter == letter)
            return &placeholders[i];
    return NULL;
}

void
command_line_build(struct command_line *line, const char *pattern, const struct job *job,
                   const struct config *config)
{
    char quote = 0;
    bool escaped = false;

    *line = (struct command_line){0};
    for (const char *at = pattern; *at; at++) {
        const struct placeholder *p = *at == '%' ? find_placeholder(at[1]) : NULL;

        if (p) {
            put_value(line, p, job, config, quote);
            at++;
            escaped = false;
            continue;
        }
        if (at[0] == '%' && at[1] == '%')
            at++;
        buf_append(&line->text, at, 1);
        if (!escaped && *at == quote)
            quote = 0;
        else if (!escaped && !quote && (*at == '"' || *at == '\''))
            quote = *at;
        escaped = !escaped && *at == '\\' && quote != '\'';
    }
}

void
command_line_free(struct command_line *line)
{
    buf_free(&line->text);
    for (int i = 0; i < COMMAND_VARIABLES; i++)
        buf_free(&line->variables[i]);
}
