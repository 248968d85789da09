/* status_format.c - the status file's format, and Pgpool-II's */
#include "monitor/decide/status_format.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define HEADER "pgproxy status 1\n"

void
status_format(const struct topology *t, struct buf *text)
{
    buf_printf(text, HEADER "cluster %" PRIu64 " %u %u\n", t->system_id, t->timeline,
               t->passed_over);
    for (int i = 0; i < t->count; i++) {
        const struct node_state *n = &t->nodes[i];

        if (n->configured)
            buf_printf(text, "node %s %s %d %s\n",
                       n->detached              ? "detached"
                       : n->status == NODE_DOWN ? "down"
                                                : "up",
                       i == t->incumbent ? "primary" : "other", n->port, n->host);
    }
}

static bool
take_word(const char **at, const char *word)
{
    if (strncmp(*at, word, strlen(word)) != 0)
        return false;
    *at += strlen(word);
    return true;
}

static bool
take_number(const char **at, uint64_t most, const char *after, uint64_t *number)
{
    char *end;

    if (**at < '0' || **at > '9')
        return false;
    errno = 0;
    *number = strtoull(*at, &end, 10);
    *at = end;
    return errno == 0 && *number <= most && take_word(at, after);
}

struct saved_nodes {
    bool down[MAX_NODES], detached[MAX_NODES];
    int incumbent, known;
};

/* Nodes are known by host and port, so renumbering them loses nothing. */
static bool
take_node(const char **at, const struct topology *t, struct saved_nodes *saved)
{
    bool detached, down, primary;
    uint64_t port;
    size_t len;

    if (!take_word(at, "node "))
        return false;
    detached = take_word(at, "detached ");
    down = detached || take_word(at, "down ");
    if (!down && !take_word(at, "up "))
        return false;
    primary = take_word(at, "primary ");
    if ((!primary && !take_word(at, "other ")) || !take_number(at, UINT16_MAX, " ", &port))
        return false;
    len = strcspn(*at, "\n");
    for (int i = 0; i < t->count; i++) {
        const struct node_state *n = &t->nodes[i];

        if (!n->configured || n->port != (int)port || strlen(n->host) != len ||
            memcmp(n->host, *at, len) != 0)
            continue;
        saved->down[i] = down;
        saved->detached[i] = detached;
        saved->known++;
        if (primary)
            saved->incumbent = i;
    }
    *at += len;
    return take_word(at, "\n");
}

static void
apply(struct topology *t, const struct saved_nodes *saved)
{
    for (int i = 0; i < t->count; i++) {
        struct node_state *n = &t->nodes[i];

        n->detached = n->configured && saved->detached[i] && !t->single_node;
        if (n->detached || (n->configured && saved->down[i] && n->may_fail_over))
            n->status = NODE_DOWN;
    }
    t->incumbent = saved->incumbent;
}

bool
status_parse(struct topology *t, const char *text, struct error *err)
{
    struct saved_nodes saved = {.incumbent = NO_NODE};
    uint64_t system_id, timeline, passed_over;

    if (!take_word(&text, HEADER))
        return error_set(err, "", "it is not a status file of version 1");
    if (!take_word(&text, "cluster ") || !take_number(&text, UINT64_MAX, " ", &system_id) ||
        !take_number(&text, UINT32_MAX, " ", &timeline) ||
        !take_number(&text, UINT32_MAX, "\n", &passed_over))
        return error_set(err, "", "line 2 is damaged");
    for (int line = 3; *text; line++)
        if (!take_node(&text, t, &saved))
            return error_set(err, "", "line %d is damaged", line);
    if (saved.known == 0)
        return true;
    apply(t, &saved);
    t->system_id = system_id;
    t->timeline = (uint32_t)timeline;
    t->passed_over = (uint32_t)passed_over;
    return true;
}

/* Pgpool-II keeps a node down until it is attached, whoever took it down: that is detached. */
bool
status_parse_pgpool(struct topology *t, const char *text, struct error *err)
{
    struct saved_nodes saved = {.incumbent = NO_NODE};
    int count = 0, last_used = -1;
    bool any_up = false;

    for (; *text; count++) {
        if (count == MAX_NODES)
            return error_set(err, "", "it has more than %d lines", MAX_NODES);
        if (take_word(&text, "up")) {
            any_up = true;
            last_used = count;
        } else if (take_word(&text, "down")) {
            saved.detached[count] = true;
            last_used = count;
        } else if (!take_word(&text, "unused")) {
            return error_set(err, "", "line %d is not up, down or unused", count + 1);
        }
        if (*text && !take_word(&text, "\n"))
            return error_set(err, "", "line %d is not up, down or unused", count + 1);
    }
    if (last_used + 1 != t->count)
        return error_set(err, "", "it is for %d nodes, not %d", last_used + 1, t->count);
    if (any_up)
        apply(t, &saved);
    return true;
}
