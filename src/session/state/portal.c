/* portal.c - the few portals that the proxy must recognise when they run */
#include <stdlib.h>

#include "session/client/client.h"

#define PORTAL_LIMIT 256

static struct portal **
link_to(struct client *c, const char *name)
{
    struct portal **link = &c->portals;

    while (*link && strncmp((*link)->name, name, NAME_SIZE - 1) != 0)
        link = &(*link)->next;
    return link;
}

struct portal *
portal_find(struct client *c, const char *name)
{
    return *link_to(c, name);
}

struct portal *
portal_add(struct client *c, const char *name, struct statement *st)
{
    struct portal *portal = xcalloc(1, sizeof *portal);

    portal_remove(c, name);
    copy_text(portal->name, sizeof portal->name, name);
    portal->statement = statement_ref(st);
    portal->next = c->portals;
    c->portals = portal;
    return portal;
}

void
portal_remove(struct client *c, const char *name)
{
    struct portal **link = link_to(c, name);
    struct portal *portal = *link;

    if (!portal)
        return;
    *link = portal->next;
    statement_unref(portal->statement);
    buf_free(&portal->bound);
    table_free(&portal->result);
    free(portal);
}

void
portals_clear(struct client *c)
{
    while (c->portals)
        portal_remove(c, c->portals->name);
}

bool
portals_full(const struct client *c)
{
    unsigned count = 0;

    for (const struct portal *portal = c->portals; portal; portal = portal->next)
        count++;
    return count >= PORTAL_LIMIT;
}
