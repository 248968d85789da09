/*
 * write_hold.c - no acknowledgement from a primary that may have been replaced
 *
 * A statement can be sent before a rival primary is seen and commit after it. If writes then move
 * to the rival, that commit is lost. So while writes are held, replies to anything but reads stay
 * in the server connection's buffer. They go to the client if the hold ends in that server's
 * favour. Otherwise the client is told that the outcome is unknown.
 */
#include "cluster/cluster.h"
#include "config/config.h"
#include "session/client/client.h"

usec_t
write_hold_deadline(usec_t since)
{
    usec_t wait = conf->query_wait_timeout, search = conf->search_primary_node_timeout;
    usec_t limit = wait && search ? MIN(wait, search) : wait + search;

    return limit ? since + limit : INT64_MAX;
}

void
write_hold_describe(const struct cluster *cluster, struct error *err)
{
    enum write_hold hold = cluster_write_hold(cluster);

    error_set(err, SQLSTATE_CANNOT_CONNECT_NOW, "there is no primary to connect to");
    if (hold != HOLD_NONE)
        error_detail(err, "Writes are held: %s.", write_hold_text(hold));
    error_hint(err, "SHOW POOL_ALARMS and the proxy's log say why.");
}

static COLD void
await_end_of_hold(struct client *c, enum write_hold hold)
{
    usec_t now = clock_now();
    struct error err;

    if (now < write_hold_deadline(c->active_at)) {
        client_wake_at(c, now + POLL_PERIOD);
        return;
    }
    error_set(&err, SQLSTATE_CONNECTION_FAILURE, "gave up waiting for node %d: %s",
              c->primary->node, write_hold_text(hold));
    error_detail(&err, "The statement in flight may or may not have been committed.");
    client_fatal(c, &err);
}

bool
write_hold_blocks_reply(struct client *c, struct server *s)
{
    if (s != c->primary || c->only_reads)
        return false;

    /* In this order: the monitor cuts a replaced primary off before it ends the hold. */
    enum write_hold hold = cluster_write_hold(c->account->database->cluster);
    bool cut_off = server_is_cut_off(s);
    if (hold == HOLD_NONE && !cut_off)
        return false;

    const struct pending *owed = pending_head(&s->pending);
    if (!owed || owed->fate != FATE_FORWARD)
        return false;
    if (cut_off || s->stream.ended)
        recover_from_loss(c, s, NULL);
    else
        await_end_of_hold(c, hold);
    return true;
}
