/* admin_control.c - what pauses, a smart stop and kills mean for one client */
#include "cluster/cluster.h"
#include "config/config.h"
#include "session/client/client.h"
#include "shared/control.h"
#include "shared/pauses.h"

bool
admin_is_admin_user(const struct client *c)
{
    for (size_t i = 0; i < conf->admin_users.count; i++)
        if (strcmp(conf->admin_users.items[i], c->account->key.user) == 0)
            return true;
    return false;
}

usec_t
admin_paused_until(const struct client *c, int node)
{
    if (!pauses_any(c->active_at))
        return 0;
    return pauses_end(node == NO_NODE ? cluster_primary(c->account->database->cluster) : node,
                      c->account->key.database, c->active_at);
}

usec_t
admin_held_until(const struct client *c, int node)
{
    usec_t until = admin_paused_until(c, node);

    return until && client_status(c) == 'I' ? until : 0;
}

bool
admin_may_hold(const struct client *c, int node)
{
    return control_stopping() || admin_paused_until(c, node);
}

void
admin_avoid_paused_nodes(const struct client *c)
{
    struct pause_list list;

    if (!pauses_any(c->active_at))
        return;
    pauses_read(&list);
    for (int i = 0; i < MAX_PAUSES; i++)
        if (list.items[i].until > c->active_at &&
            list.items[i].node != cluster_primary(c->account->database->cluster))
            route_avoid(list.items[i].node);
}

bool
admin_forbids_start(const struct client *c)
{
    return control_stopping() && client_status(c) == 'I' && !c->early.read && !c->retried;
}

/* A statement that was already queued for a connection still runs, unless a pause holds it. */
static bool
is_between_transactions(const struct client *c)
{
    if (c->phase == PHASE_LOGIN)
        return true;
    return c->phase == PHASE_READY && !c->server && !c->item && client_status(c) == 'I' &&
           (c->wait.held || (c->wait.purpose != PURPOSE_UNIT && admin_forbids_start(c)));
}

void
admin_enforce(struct client *c)
{
    const struct activity_record *card = c->oversight.card;
    struct error err;

    if (!card)
        return;
    if (card->terminate_serial == card->identity.serial) {
        log_about(LEVEL_LOG, &c->subject, "the client from %s was killed by an operator", c->host);
        /* As pg_terminate_backend(), this stops even a commit's wait for a synchronous standby. */
        if (c->server && pending_head(&c->server->pending))
            server_cancel(c->server, -1);
    } else if (!control_stopping() || !is_between_transactions(c)) {
        return;
    }
    error_set(&err, SQLSTATE_ADMIN_SHUTDOWN, "terminating connection due to administrator command");
    client_fatal(c, &err);
}
