/*
 * monitor.c - the monitor's life, and the one place where evidence becomes action
 *
 * The order is decide, checkpoint, publish, act. A monitor that dies before the checkpoint has
 * done nothing; after it, its successor publishes the same and runs the jobs that are left.
 */
#include "monitor/monitor.h"

#include <stdlib.h>

#include "background/task.h"
#include "monitor/command.h"
#include "monitor/member_store.h"
#include "monitor/patroni.h"
#include "monitor/status_file.h"
#include "monitor/watch.h"
#include "cluster/cluster_writer.h"
#include "shared/regions.h"
#include "shared/seqlock.h"
#include "twophase/twophase_checkpoint.h"

#define TICK SECOND
#define URGENT_TICK (50 * MSEC)
#define STOP_TIMEOUT_MS 2000

struct cluster *monitored_cluster;
struct topology topology;
struct watch *watches[MAX_NODES];

static SEQLOCK(struct topology) * checkpoint;

static struct event wakeup;
static struct timer tick;
static struct deferred settling;
static bool must_decide, running;

/* Requests that are in force, and are answered once the status file says so too. */
static uint64_t granted[MAX_REQUESTS];
static int granted_count;

void
monitor_checkpoint(void)
{
    SEQLOCK_WRITE_PREFIX(checkpoint, &topology,
                         offsetof(struct topology, nodes) +
                             (size_t)topology.count * sizeof topology.nodes[0]);
}

void
monitor_create(struct cluster *cluster, bool discard_status)
{
    monitored_cluster = cluster;
    checkpoint = region_create(REGION_TOPOLOGY, sizeof *checkpoint);
    commands_create();
    topology_init(&topology);
    topology_configure(&topology, conf, clock_now());
    if (discard_status)
        status_file_discard();
    else
        status_file_load(&topology);
    monitor_checkpoint();
    cluster_set_node_count(cluster, conf->node_count);
    twophase_checkpoint_load();
}

static bool
already_granted(uint64_t ticket)
{
    for (int i = 0; i < granted_count; i++)
        if (granted[i] == ticket)
            return true;
    return false;
}

static void
take_requests(usec_t now)
{
    struct cluster_request request;
    struct error err;
    uint64_t ticket = 0;

    while (granted_count < MAX_REQUESTS &&
           (ticket = cluster_next_request(monitored_cluster, ticket, &request))) {
        if (already_granted(ticket))
            continue;
        if (topology_request(&topology, &request, conf, now, &err))
            granted[granted_count++] = ticket;
        else
            cluster_answer(monitored_cluster, ticket, &err);
        topology_decide(&topology, now);
    }
}

static void
date_changes(void)
{
    for (int i = 0; i < topology.count; i++) {
        struct node_state *n = &topology.nodes[i];
        struct node_view old;

        cluster_published_node(i, &old);
        if (old.status != n->status || old.role != node_role(n) || n->status_changed == 0)
            n->status_changed = time(NULL);
    }
}

static void on_tick(struct timer *t);

static void
settle(struct deferred *d)
{
    usec_t now = clock_now();

    (void)d;
    if (!must_decide) {
        publish_all();
        return;
    }
    must_decide = false;
    sampler_judge_progress();
    topology_decide(&topology, now);
    take_requests(now);
    date_changes();
    monitor_checkpoint();
    sampler_follow_era();
    publish_announce();
    publish_all();
    commands_advance();
    status_file_save(&topology, monitor_reconsider);
    patroni_save();
    while (granted_count > 0 && !status_file_busy())
        cluster_answer(monitored_cluster, granted[--granted_count], NULL);
    /* Some decisions fall due by time alone. */
    bool urgent = topology.primary == NO_NODE || publish_catching_up();
    if (urgent || !timer_running(&tick))
        timer_start(&tick, urgent ? URGENT_TICK : TICK, on_tick);
}

void
monitor_republish(void)
{
    if (running)
        defer(&settling, settle);
}

void
monitor_reconsider(void)
{
    must_decide = true;
    monitor_republish();
}

static void
take_evidence(struct watch *w)
{
    enum node_role role = cluster_take_login(w->id);

    if (cluster_take_failure(w->id) && conf->failover_on_backend_error)
        health_check_soon(w);
    if (role == ROLE_UNKNOWN)
        return;
    evidence_report(w->state, role, clock_now());
    monitor_reconsider();
    if (role == ROLE_STANDBY)
        names_look_up(w);
    if (w->link.opened && role != w->state->facts.role) {
        link_survey(w);
        twin_check(w);
    }
}

static void
on_wakeup(evutil_socket_t fd, short what, void *arg)
{
    struct cluster_request request;

    (void)fd;
    (void)what;
    (void)arg;
    cluster_clear_wakeup();
    for (int i = 0; i < topology.count; i++)
        if (watches[i])
            take_evidence(watches[i]);
    sampler_wake();
    if (cluster_next_request(monitored_cluster, 0, &request))
        monitor_reconsider();
}

static void
on_tick(struct timer *t)
{
    (void)t;
    on_wakeup(-1, 0, NULL);
    monitor_reconsider();
}

static void
stop_watching(int node)
{
    struct watch *w = watches[node];

    if (!w)
        return;
    names_stop(w);
    health_stop(w);
    link_close(w);
    free(w);
    watches[node] = NULL;
}

/* What an earlier monitor published stays in force until there is something newer. */
static void
start_watching(int node)
{
    struct watch *w = watches[node] = xcalloc(1, sizeof *w);
    struct node_view view;

    w->id = node;
    w->state = &topology.nodes[node];
    w->announced = w->state->standing;
    if (w->state->liveness != LIVENESS_UNKNOWN) {
        cluster_published_node(node, &view);
        cluster_node_details(node, &w->details);
        w->replay.until = view.replayed_until;
        w->replay.position = view.replayed_lsn;
        /* An expiry of 0 would mean never. */
        w->link.facts_expire = MAX(view.expires, 1);
        w->link.complained = w->state->contact == CONTACT_BLIND;
    }
    names_look_up(w);
    if (w->state->address.len > 0)
        health_check_soon(w);
}

static void
refresh(struct watch *w)
{
    login_reload(w);
    names_look_up(w);
    health_check_soon(w);
}

void
monitor_reload(void)
{
    uint32_t epochs[MAX_NODES];

    for (int i = 0; i < MAX_NODES; i++)
        epochs[i] = topology.nodes[i].epoch;
    topology_configure(&topology, conf, clock_now());
    for (int i = 0; i < topology.count; i++) {
        if (topology.nodes[i].epoch != epochs[i])
            stop_watching(i);
        if (watches[i])
            refresh(watches[i]);
        else if (topology.nodes[i].configured)
            start_watching(i);
    }
    patroni_reload();
    monitor_reconsider();
}

static bool
find_primary_session(struct primary_access *access, struct primary_session *session)
{
    int primary = cluster_primary(monitored_cluster);
    struct watch *w = primary == NO_NODE ? NULL : watches[primary];

    (void)access;
    if (!w || !w->link.opened || w->state->contact != CONTACT_SURVEYED ||
        w->state->facts.role != ROLE_PRIMARY)
        return false;
    *session = (struct primary_session){w->id, w->link.opened, w->state->facts.timeline};
    return true;
}

static void
connect_to_primary(struct primary_access *access, int node, struct pq *pq,
                   const struct pq_handler *handler)
{
    (void)access;
    login_open(watches[node], pq, handler);
}

static struct primary_access primary_access = {find_primary_session, connect_to_primary};

void
monitor_start(void)
{
    SEQLOCK_READ(checkpoint, &topology);
    running = true;
    background_start();
    commands_start();
    event_assign(&wakeup, loop_base, cluster_wakeup_fd(), EV_READ | EV_PERSIST, on_wakeup, NULL);
    event_add(&wakeup, NULL);
    publish_resume();
    monitor_reload();
    sampler_start();
    twophase_checkpoint_start(&primary_access);
    cluster_touch(monitored_cluster);
    on_wakeup(-1, 0, NULL);
}

void
monitor_stop(void)
{
    running = false;
    defer_cancel(&settling);
    timer_stop(&tick);
    event_del(&wakeup);
    sampler_stop();
    patroni_stop();
    commands_stop();
    twophase_checkpoint_stop();
    for (int i = 0; i < topology.count; i++)
        stop_watching(i);
    do {
        status_file_save(&topology, monitor_reconsider);
        patroni_save();
    } while ((status_file_busy() || member_store_busy()) && background_wait(STOP_TIMEOUT_MS));
}
