/* publish.c - tells children and the log what has been decided */
#include "monitor/watch.h"

#include "cluster/cluster_writer.h"

/* After a gap in its own work, how long the monitor asks the nodes before it trusts its choice. */
#define CATCH_UP_TIME (500 * MSEC)

static int announced_primary = NO_NODE;
static enum write_hold announced_hold;
static bool announced_any;
static usec_t catching_up_until;

/* When children must stop using the primary, if they hear no more. 0 if no other could matter. */
static usec_t
primary_expiry(usec_t now)
{
    if (topology.patroni == PATRONI_ACTIVE && topology.primary != NO_NODE)
        return MIN(now + MONITOR_LEASE, topology.nodes[topology.primary].leader.until);
    if (topology.lone || topology.on_rival == RIVAL_KEEP ||
        (topology.primary != NO_NODE && topology.nodes[topology.primary].always_primary))
        return 0;
    return now + MONITOR_LEASE;
}

static bool
lags_too_far(const struct node_view *view)
{
    return view->position_known &&
           ((conf->delay_threshold_by_time > 0 && view->lag_time > conf->delay_threshold_by_time) ||
            (conf->delay_threshold > 0 && view->lag_bytes > (uint64_t)conf->delay_threshold));
}

static bool
is_conflict(enum standing standing)
{
    return standing == STANDING_FOREIGN || standing == STANDING_STALE_PRIMARY ||
           standing == STANDING_RIVAL_PRIMARY;
}

/* One that holds writes up counts even while it does not answer. */
static bool
is_rival(const struct watch *w)
{
    return w->state->facts.role == ROLE_PRIMARY &&
           (is_conflict(w->state->standing) ||
            (topology.hold == HOLD_RIVAL && rival_is_undecided(&topology, w->id)));
}

static void
track_start(usec_t *since, bool holds, usec_t now)
{
    if (!holds)
        *since = 0;
    else if (*since == 0)
        *since = now;
}

static bool
is_meant_for_reads(const struct watch *w)
{
    return conf->load_balance_mode && watch_config(w)->weight > 0 && !w->state->detached &&
           !w->state->noloadbalance && w->id != topology.primary && w->id != topology.incumbent &&
           node_role(w->state) != ROLE_PRIMARY;
}

static void
describe_node(struct watch *w, const struct node_view *view, const char *unknown, usec_t now)
{
    const struct node_state *n = w->state;
    struct node_details *details = &w->details;
    bool lagging = view->role == ROLE_STANDBY && lags_too_far(view);

    details->pg_status = n->liveness == LIVENESS_UNKNOWN ? NODE_WAITING
                         : n->liveness == LIVENESS_ALIVE ? NODE_UP
                                                         : NODE_DOWN;
    details->detached = n->detached;
    details->status_changed = n->status_changed;
    details->timeline = n->facts.timeline;
    track_start(&details->rival_since, is_rival(w), now);
    track_start(&details->unused_since, is_meant_for_reads(w) && (!view->readable || lagging), now);
    copy_text(details->note, sizeof details->note,
              n->noloadbalance && n->standing == STANDING_FOLLOWER
                  ? "has Patroni's tag noloadbalance"
              : !view->readable ? standing_text(n->standing)
              : unknown         ? unknown
              : lagging         ? "lags by more than the delay threshold"
                                : "");
}

static void
publish_node(struct watch *w, int primary, usec_t now)
{
    const struct node_state *n = w->state;
    struct node_view view = {
        .status = n->status,
        .role = node_role(n),
        .readable = n->status == NODE_UP &&
                    (w->id == primary || (n->standing == STANDING_FOLLOWER && !n->noloadbalance)),
        .expires = w->id == primary ? primary_expiry(now) : w->link.facts_expire,
    };

    if (w->id != primary && n->standing == STANDING_FOLLOWER && !n->several)
        view.started = n->facts.started;

    const char *unknown = sampler_describe(w, &view);
    describe_node(w, &view, unknown, now);
    cluster_set_address(w->id, &n->address);
    cluster_set_epoch(w->id, n->epoch);
    cluster_set_details(w->id, &w->details);
    cluster_set_node(w->id, &view);
}

bool
publish_catching_up(void)
{
    return catching_up_until != 0;
}

/* A standby may have been promoted during a gap, so an expired choice is not simply renewed. */
static enum write_hold
hold_to_publish(usec_t now)
{
    if (now - cluster_heartbeat(monitored_cluster) >= MONITOR_LEASE && primary_expiry(now) != 0)
        catching_up_until = now + CATCH_UP_TIME;
    else if (now >= catching_up_until)
        catching_up_until = 0;
    return topology.hold == HOLD_NONE && catching_up_until ? HOLD_MONITOR_QUIET : topology.hold;
}

void
publish_all(void)
{
    usec_t now = clock_now();
    enum write_hold hold = hold_to_publish(now);
    int primary = hold == HOLD_NONE ? topology.primary : NO_NODE;

    if (hold != HOLD_NONE)
        cluster_set_write_hold(monitored_cluster, hold, 0);
    /* Children must never pair a new primary with positions from the old, nor the reverse. */
    if (cluster_published_primary(monitored_cluster) != primary)
        cluster_set_primary(monitored_cluster, NO_NODE, false);
    for (int i = 0; i < topology.count; i++) {
        if (watches[i]) {
            publish_node(watches[i], primary, now);
            continue;
        }
        cluster_set_node(i, &(struct node_view){0});
        cluster_set_details(i, &(struct node_details){0});
        cluster_set_address(i, &(struct node_address){0});
        cluster_set_epoch(i, topology.nodes[i].epoch);
    }
    cluster_set_node_count(monitored_cluster, conf->node_count);
    cluster_set_primary(monitored_cluster, primary,
                        topology.lone && primary != NO_NODE &&
                            node_role(&topology.nodes[primary]) == ROLE_STANDBY);
    /* Last, so that a primary that has been replaced is cut off before its replies are read. */
    cluster_set_write_hold(monitored_cluster, hold, primary_expiry(now));
    cluster_set_heartbeat(monitored_cluster, now);
}

static void
log_conflict(const struct watch *w)
{
    const struct node_state *n = w->state;
    bool two = n->standing != STANDING_FOREIGN &&
               (topology.primary != NO_NODE || topology.hold != HOLD_NONE);
    struct error err;

    error_set(&err, "", "%snode %d (%s:%d) %s, and is not used", two ? "two primaries: " : "",
              w->id, n->host, n->port, standing_text(n->standing));
    error_detail(
        &err, "It has system identifier %llu and timeline %u; the cluster in use has %llu and %u.",
        (unsigned long long)n->facts.system_id, n->facts.timeline,
        (unsigned long long)topology.system_id, topology.timeline);
    error_hint(&err, "Make the wrong server a standby. To say which is right, use promote_node or "
                     "detach_node.");
    log_failure(LEVEL_ERROR, NULL, &err);
}

static void
announce_node(struct watch *w)
{
    const struct node_state *n = w->state;
    bool changed = w->announced != n->standing;
    struct node_view old;

    cluster_published_node(w->id, &old);
    if (old.status != n->status && n->status == NODE_DOWN)
        log_at(LEVEL_WARNING, "node %d (%s:%d) is down", w->id, n->host, n->port);
    else if (old.status == NODE_DOWN && n->status == NODE_UP)
        log_at(LEVEL_LOG, "node %d (%s:%d) is up again", w->id, n->host, n->port);
    w->announced = n->standing;
    if (changed && is_conflict(n->standing))
        log_conflict(w);
    else if (changed && n->standing != STANDING_UNHEARD && n->standing != STANDING_PRIMARY &&
             n->standing != STANDING_BLIND && n->standing != STANDING_SILENT)
        log_at(LEVEL_LOG, "node %d (%s:%d) %s", w->id, n->host, n->port,
               standing_text(n->standing));
    if (changed && topology.primary != NO_NODE)
        link_ask(watches[topology.primary], QUERY_SENDERS);
}

/* A guess is not announced, since there may be two a second until one is right. */
static int
known_primary(void)
{
    return topology.primary == topology.incumbent || topology.lone ? topology.primary : NO_NODE;
}

void
publish_announce(void)
{
    usec_t now = clock_now();
    int primary = known_primary();

    for (int i = 0; i < topology.count; i++)
        if (watches[i])
            announce_node(watches[i]);
    if (primary == announced_primary &&
        (announced_any ? topology.hold == announced_hold
                       : topology.primary != NO_NODE || now < topology.patience))
        return;
    announced_primary = primary;
    announced_hold = topology.hold;
    announced_any = true;
    if (primary != NO_NODE) {
        log_at(LEVEL_LOG, "writes go to node %d (%s:%d)", primary, topology.nodes[primary].host,
               topology.nodes[primary].port);
        return;
    }
    if (topology.hold == HOLD_NONE)
        log_at(LEVEL_WARNING, "there is no primary: writes wait until one is found");
    else
        log_at(LEVEL_WARNING, "writes are held: %s", write_hold_text(topology.hold));
    for (int i = 0; i < topology.count; i++) {
        if (watches[i]) {
            link_survey(watches[i]);
            names_look_up(watches[i]);
        }
    }
}

void
publish_resume(void)
{
    announced_primary = known_primary();
    announced_any = topology.elected;
    announced_hold = topology.hold;
    /* The last monitor died while it was catching up. */
    if (cluster_write_hold(monitored_cluster) == HOLD_MONITOR_QUIET)
        catching_up_until = clock_now() + CATCH_UP_TIME;
}

void
publish_log_delay(struct watch *w)
{
    struct node_view view;

    cluster_node(w->id, &view);
    if (view.role != ROLE_STANDBY || !view.position_known || !view.readable)
        return;
    if (conf->log_standby_delay == LOG_DELAY_ALWAYS ||
        (conf->log_standby_delay == LOG_DELAY_IF_OVER_THRESHOLD && lags_too_far(&view)))
        log_at(LEVEL_LOG, "node %d is behind the primary by %llu bytes and %.3f s", w->id,
               (unsigned long long)view.lag_bytes, (double)view.lag_time / SECOND);
}
