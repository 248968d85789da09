/* route.c - setting routing up for the daemon, for a child and for a client */
#include "route/route.h"

#include <stdlib.h>

#include "base/hash.h"
#include "config/config.h"
#include "route/digest.h"
#include "route/names.h"
#include "route/target.h"
#include "shared/stats.h"

#define MAX_DATABASE_IDS 4096

/* A number for each database name, never reused, so that the hot path compares no strings. */
static struct database_id {
    char name[NAME_SIZE];
    uint64_t id;
    UT_hash_handle hh;
} * database_ids; /* oldest first */

static uint32_t seen_config;
static bool had_function_lists;

static uint64_t
database_id(const char *database)
{
    static uint64_t last_id;
    struct database_id *known;
    size_t len = bounded_length(database, NAME_SIZE - 1);

    HASH_FIND(hh, database_ids, database, len, known);
    if (known)
        return known->id;
    if (HASH_COUNT(database_ids) >= MAX_DATABASE_IDS) {
        known = database_ids;
        HASH_DEL(database_ids, known);
        free(known);
    }
    known = xcalloc(1, sizeof *known);
    memcpy(known->name, database, len);
    known->id = ++last_id;
    HASH_ADD(hh, database_ids, name, len, known);
    return known->id;
}

static bool
has_function_lists(void)
{
    return conf->pin_function_list.count > 0 || conf->write_function_list.count > 0;
}

/* Entries hold what these lists said of the functions that a name reaches. */
static void
notice_reload(void)
{
    if (seen_config == conf->generation)
        return;
    if (had_function_lists || has_function_lists())
        relcache_invalidate_all();
    seen_config = conf->generation;
    had_function_lists = has_function_lists();
}

void
route_client_refresh(struct route_client *client)
{
    notice_reload();
    if (client->database_id == 0) {
        client->database_id = database_id(client->database);
        client->database_key = commits_database_key(client->database);
        client->role_key = commits_role_key(client->user);
        client->draw = draw_for_session();
    }
    client->config_generation = conf->generation;
    target_for_client(client);
}

void
route_create(void)
{
    stats_create();
    commits_create();
    relcache_create((size_t)conf->relcache_size, conf->enable_shared_relcache);
    seen_config = conf->generation;
    had_function_lists = has_function_lists();
}

void
route_reclaim(int child)
{
    relcache_reclaim(child);
}

void
route_start(int child)
{
    stats_start(child);
    relcache_start(child);
    names_reset();
    digest_reset();
    draw_reset();
    notice_reload();
}
