/* portal.c - the few portals that the proxy must recognise when they run */
#include "session/state/portal.h"

#include <stdlib.h>

#define PORTAL_LIMIT 256

static struct portal **
link_to(struct portals *portals, const char *name)
{
    struct portal **link = &portals->first;

    while (*link && strncmp((*link)->name, name, NAME_SIZE - 1) != 0)
        link = &(*link)->next;
    return link;
}

struct portal *
portal_find(struct portals *portals, const char *name)
{
    return *link_to(portals, name);
}

struct portal *
portal_add(struct portals *portals, const char *name, struct statement *st)
{
    struct portal *portal = xcalloc(1, sizeof *portal);

    portal_remove(portals, name);
    copy_text(portal->name, sizeof portal->name, name);
    portal->statement = statement_ref(st);
    portal->next = portals->first;
    portals->first = portal;
    return portal;
}

void
portal_remove(struct portals *portals, const char *name)
{
    struct portal **link = link_to(portals, name);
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
portals_clear(struct portals *portals)
{
    while (portals->first)
        portal_remove(portals, portals->first->name);
}

bool
portals_full(const struct portals *portals)
{
    unsigned count = 0;

    for (const struct portal *portal = portals->first; portal; portal = portal->next)
        count++;
    return count >= PORTAL_LIMIT;
}
