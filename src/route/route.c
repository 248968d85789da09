/* route.c - setting routing up for the daemon, for a child and for a client */
#include "route/route.h"

#include "config/config.h"
#include "route/digest.h"
#include "route/names.h"
#include "route/target.h"
#include "shared/stats.h"

static uint32_t seen_config;
static bool had_function_lists;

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
    client->config_generation = conf->generation;
    target_for_client(client);
}

void
route_client_init(struct route_client *client, struct database *database, const char *user,
                  const char *application)
{
    *client = (struct route_client){.database = database,
                                    .user = user,
                                    .application = application,
                                    .role_key = commits_role_key(database->cluster, user),
                                    .draw = draw_for_session()};
    route_client_refresh(client);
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
