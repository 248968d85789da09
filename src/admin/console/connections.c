/* connections.c - SHOW CLIENTS and SHOW SERVERS, which have the same columns */
#include <stdlib.h>

#include "admin/console/console.h"
#include "config/config.h"
#include "report/views.h"
#include "shared/endpoints.h"
#include "shared/slots.h"

#define NO_ENTRY (-1)

struct connection {
    bool is_client;
    int place, partner; /* a client's entry and its slot, or the other way round; -1 for none */
    const char *user, *database, *replication, *state, *application;
    struct endpoint endpoint;
    int port; /* for a Unix socket, whose name has it */
    usec_t connected_at, requested_at, wait;
    bool close_needed;
    int64_t remote_pid, prepared_statements, id;
};

static void
cell_timestamp(struct table *t, usec_t moment)
{
    time_t when = clock_to_time(moment);
    struct tm parts;
    char text[NAME_SIZE] = "";

    if (localtime_r(&when, &parts))
        strftime(text, sizeof text, "%Y-%m-%d %H:%M:%S %Z", &parts);
    cell_text(t, text);
}

/* It only has to be the same in both results. */
static void
cell_pointer(struct table *t, bool is_client, int place)
{
    if (place < 0)
        cells_empty(t, 1);
    else
        table_cell(t, "0x%c%07x", is_client ? 'c' : '5', (unsigned)place);
}

static void
add_connection(struct table *t, struct connection *c)
{
    struct endpoint *e = &c->endpoint;

    /* It may have been copied while it was being written. */
    e->host[sizeof e->host - 1] = e->local_host[sizeof e->local_host - 1] = '\0';
    e->tls[sizeof e->tls - 1] = '\0';

    bool is_unix = strcmp(e->host, "unix") == 0;
    cell_text(t, c->is_client ? "C" : "S");
    cell_text(t, c->user);
    cell_text(t, c->database);
    cell_text(t, c->replication);
    cell_text(t, c->state);
    cell_text(t, e->host);
    cell_integer(t, is_unix ? c->port : e->port);
    cell_text(t, e->local_host);
    cell_integer(t, is_unix ? c->port : e->local_port);
    cell_timestamp(t, c->connected_at);
    cell_timestamp(t, MAX(c->requested_at, c->connected_at));
    cell_integer(t, c->wait / SECOND);
    cell_integer(t, c->wait % SECOND);
    cell_integer(t, c->close_needed);
    cell_pointer(t, c->is_client, c->place);
    cell_pointer(t, !c->is_client, c->partner);
    cell_integer(t, c->remote_pid);
    cell_text(t, e->tls);
    cell_text(t, c->application);
    cell_integer(t, c->prepared_statements);
    cell_integer(t, c->id);
}

static const char *
replication_of(const struct activity_snapshot *seen)
{
    if (!seen || seen->activity.state != ACTIVITY_REPLICATION)
        return "none";
    return client_endpoint(seen->entry)->physical_replication ? "physical" : "logical";
}

void
show_clients(struct table *t)
{
    for (struct activity_snapshot seen = {.entry = -1}; activity_next(&seen);) {
        const struct activity *a = &seen.activity;
        bool waits = a->state == ACTIVITY_WAITING || a->state == ACTIVITY_HELD;
        bool idle = a->state == ACTIVITY_IDLE && snapshot_slot(&seen) == NO_SLOT;

        if (a->state == ACTIVITY_LOGIN)
            continue;
        add_connection(t, &(struct connection){
                              .is_client = true,
                              .place = seen.entry,
                              .partner = snapshot_slot(&seen),
                              .user = seen.identity.user,
                              .database = seen.identity.database,
                              .replication = replication_of(&seen),
                              .state = waits  ? "waiting"
                                       : idle ? "idle"
                                              : "active",
                              .application = seen.identity.application,
                              .endpoint = *client_endpoint(seen.entry),
                              .port = conf->port,
                              .connected_at = seen.identity.connected_at,
                              .requested_at = a->since,
                              .wait = waits ? clock_now() - a->since : 0,
                              .remote_pid = client_endpoint(seen.entry)->peer_pid,
                              .prepared_statements = a->prepared_statements,
                              .id = seen.identity.id,
                          });
    }
}

/* client is the one that has it, or NULL. */
static void
add_server(struct table *t, int slot, const struct activity_snapshot *client)
{
    static const char *const states[SERVER_USE_COUNT] = {
        [USE_LOGIN] = "new", [USE_IDLE] = "idle", [USE_BUSY] = "active", [USE_RESET] = "tested"};
    static const struct endpoint unknown;
    const struct server_record *record = server_record(slot);
    const struct shared_pool *pool = shared_pool(server_slot(slot)->pool);
    enum server_use use = record->use;
    usec_t changed_at = record->changed_at;

    if (use == USE_CLOSING)
        return;
    add_connection(
        t, &(struct connection){
               .place = slot,
               .partner = client ? client->entry : NO_ENTRY,
               .user = pool->user,
               .database = pool->alias,
               .replication = replication_of(client),
               .state = states[use],
               .application = client ? client->identity.application : "",
               .endpoint = use == USE_LOGIN ? unknown : record->endpoint,
               .port = conf->nodes[server_slot(slot)->node].port,
               .connected_at = use == USE_LOGIN ? changed_at : record->born,
               .requested_at = client ? MAX(client->activity.since, changed_at) : changed_at,
               .close_needed = server_record_is_retired(slot),
               .remote_pid = server_slot(slot)->pid,
               .prepared_statements = record->prepared_statements,
               .id = slot + 1,
           });
}

void
show_servers(struct table *t)
{
    int *borrowers = xcalloc(MAX_SERVER_SLOTS, sizeof *borrowers); /* an entry plus one, or 0 */
    struct activity_snapshot seen = {.entry = -1};

    while (activity_next(&seen)) {
        if (seen.activity.slot != NO_SLOT)
            borrowers[seen.activity.slot] = seen.entry + 1;
        if (seen.activity.kept_slot != NO_SLOT)
            borrowers[seen.activity.kept_slot] = seen.entry + 1;
    }
    for (int slot = 0; slot < server_slot_count(); slot++) {
        bool lent = borrowers[slot] && activity_read(borrowers[slot] - 1, &seen);

        if (slot_holder(slot) != NO_CHILD)
            add_server(t, slot, lent ? &seen : NULL);
    }
    free(borrowers);
}
