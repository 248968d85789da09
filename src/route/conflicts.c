/* conflicts.c - one process's table of such reads, by shape and database */
#include "route/conflicts.h"

#define SLOTS 256 /* a newer read takes an older one's slot, and that one tries a standby again */

static struct conflict {
    uint64_t facts, database;
    usec_t until;
} conflicts[SLOTS];

static struct conflict *
slot_for(const struct route_client *client, const struct sql_facts *facts)
{
    return &conflicts[(facts->id + client->database->id * 397) % SLOTS];
}

void
route_remember_conflict(const struct route_client *client, const struct sql_facts *facts)
{
    *slot_for(client, facts) =
        (struct conflict){facts->id, client->database->id, clock_coarse() + ROUTE_CONFLICT_TIME};
}

bool
conflicts_has(const struct route_client *client, const struct sql_facts *facts)
{
    const struct conflict *slot = slot_for(client, facts);

    return slot->facts == facts->id && slot->database == client->database->id &&
           clock_coarse() < slot->until;
}

void
conflicts_reset(void)
{
    memset(conflicts, 0, sizeof conflicts);
}
