/* publish.c - tells children and the log what has been decided */
#include "monitor/watch.h"

#include "shared/cluster_writer.h"

#define ALARM_PERIOD (60 * SECOND)

static int announced_primary = NO_NODE;
static bool announced_any;
static usec_t last_alarm;

static void
publish_node(struct watch *w)
{
    const struct node_state *n = w->state;
    struct node_view view = {
        .status = n->status,
        .role = node_role(n),
        .readable =
            n->status == NODE_UP && (w->id == topology.primary || n->standing == STANDING_FOLLOWER),
    };
    const char *unknown = sampler_describe(w, &view);

    w->details.pg_status = n->liveness == LIVENESS_UNKNOWN ? NODE_WAITING
                           : n->liveness == LIVENESS_ALIVE ? NODE_UP
                                                           : NODE_DOWN;
    w->details.detached = n->detached;
    w->details.status_changed = n->status_changed;
    w->details.timeline = n->facts.timeline;
    copy_text(w->details.note, sizeof w->details.note,
              !view.readable ? standing_text(n->standing)
              : unknown      ? unknown
                             : "");
    cluster_set_address(w->id, &n->address);
    cluster_set_epoch(w->id, n->epoch);
    cluster_set_details(w->id, &w->details);
    cluster_set_node(w->id, &view);
}

void
publish_all(void)
{
    int primary = topology.primary;

    /* Children must never pair a new primary with positions from the old, nor the reverse. */
    if (cluster_primary() != primary)
        cluster_set_primary(NO_NODE, false);
    for (int i = 0; i < topology.count; i++) {
        if (watches[i]) {
            publish_node(watches[i]);
            continue;
        }
        cluster_set_node(i, &(struct node_view){0});
        cluster_set_details(i, &(struct node_details){0});
        cluster_set_address(i, &(struct node_address){0});
        cluster_set_epoch(i, topology.nodes[i].epoch);
    }
    cluster_set_node_count(conf->node_count);
    cluster_set_primary(primary, topology.lone && primary != NO_NODE &&
                                     node_role(&topology.nodes[primary]) == ROLE_STANDBY);
}

static bool
alarming(enum standing standing)
{
    return standing == STANDING_FOREIGN || standing == STANDING_STALE_PRIMARY ||
           standing == STANDING_RIVAL_PRIMARY;
}

static void
raise_alarm(const struct watch *w)
{
    const struct node_state *n = w->state;
    struct error err;

    error_set(&err, "", "%snode %d (%s:%d) %s, and is not used",
              n->standing != STANDING_FOREIGN && topology.primary != NO_NODE ? "two primaries: "
                                                                             : "",
              w->id, n->host, n->port, standing_text(n->standing));
    error_detail(
        &err, "It has system identifier %llu and timeline %u; the cluster in use has %llu and %u.",
        (unsigned long long)n->facts.system_id, n->facts.timeline,
        (unsigned long long)topology.system_id, topology.timeline);
    error_hint(&err, "Stop the wrong server or make it a standby. To make pgproxy choose afresh, "
                     "start it with --discard-status.");
    log_failure(LEVEL_ERROR, NULL, &err);
}

static void
announce_node(struct watch *w, bool repeat_alarm)
{
    const struct node_state *n = w->state;
    bool changed = w->announced != n->standing;
    struct node_view old;

    cluster_node(w->id, &old);
    if (old.status != n->status && n->status == NODE_DOWN)
        log_at(LEVEL_WARNING, "node %d (%s:%d) is down", w->id, n->host, n->port);
    else if (old.status == NODE_DOWN && n->status == NODE_UP)
        log_at(LEVEL_LOG, "node %d (%s:%d) is up again", w->id, n->host, n->port);
    w->announced = n->standing;
    if (alarming(n->standing) && (changed || repeat_alarm))
        raise_alarm(w);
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
    bool repeat_alarm = now - last_alarm >= ALARM_PERIOD;
    int primary = known_primary();

    if (repeat_alarm)
        last_alarm = now;
    for (int i = 0; i < topology.count; i++)
        if (watches[i])
            announce_node(watches[i], repeat_alarm);
    if (primary == announced_primary &&
        (announced_any || topology.primary != NO_NODE || now < topology.patience))
        return;
    announced_primary = primary;
    announced_any = true;
    if (primary != NO_NODE) {
        log_at(LEVEL_LOG, "writes go to node %d (%s:%d)", primary, topology.nodes[primary].host,
               topology.nodes[primary].port);
        return;
    }
    log_at(LEVEL_WARNING, "there is no primary: writes wait until one is found");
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
    last_alarm = clock_now();
}

void
publish_log_delay(struct watch *w)
{
    struct node_view view;
    bool over;

    cluster_node(w->id, &view);
    if (view.role != ROLE_STANDBY || !view.position_known || !view.readable)
        return;
    over = (conf->delay_threshold_by_time > 0 && view.lag_time > conf->delay_threshold_by_time) ||
           (conf->delay_threshold > 0 && view.lag_bytes > (uint64_t)conf->delay_threshold);
    if (conf->log_standby_delay == LOG_DELAY_ALWAYS ||
        (conf->log_standby_delay == LOG_DELAY_IF_OVER_THRESHOLD && over))
        log_at(LEVEL_LOG, "node %d is behind the primary by %llu bytes and %.3f s", w->id,
               (unsigned long long)view.lag_bytes, (double)view.lag_time / SECOND);
}
