/*
 * monitor.c - the monitor's loop: the probes report, one function decides, and then it acts
 *
 * The order is decide, store, publish, act. A monitor that dies before the topology is stored has
 * done nothing. After that, its successor publishes the same and runs the jobs that are left.
 */
#include "monitor/monitor.h"

#include "background/task.h"
#include "cluster/cluster_writer.h"
#include "monitor/act/announce.h"
#include "monitor/act/command.h"
#include "monitor/act/publish.h"
#include "monitor/act/status_file.h"
#include "monitor/act/topology_store.h"
#include "monitor/decide/topology.h"
#include "monitor/member_store.h"
#include "monitor/probe/fence_sampler.h"
#include "monitor/probe/node_login.h"
#include "monitor/probe/orphan_check.h"
#include "monitor/probe/patroni.h"
#include "monitor/probe/probes.h"
#include "monitor/probe/sync_query.h"
#include "monitor/probe/wal_sampler.h"
#include "twophase/twophase_checkpoint.h"

#define TICK SECOND
#define URGENT_TICK (50 * MSEC)
#define STOP_TIMEOUT_MS 2000

/* All that is kept for one cluster. */
struct monitor {
    struct cluster *cluster;
    struct topology topology;
    struct topology_store *store;

    struct probes probes;
    struct patroni *patroni;
    struct primary_access primary_access;

    struct announcer announcer;
    struct publisher publisher;
    struct command_runner commands;

    struct timer tick;
    struct deferred update;
    bool must_decide, running;

    /* Requests that are in force, and are answered once the status file says so too. */
    uint64_t granted[MAX_REQUESTS];
    int granted_count;
};

static struct monitor the_monitor;
static struct event wakeup;

static void on_update(struct deferred *d);
static void on_tick(struct timer *t);

/* Many reports in one turn of the loop lead to one update, at its end. */
static void
schedule_publishing(struct monitor *m)
{
    if (m->running)
        defer(&m->update, on_update);
}

static void
schedule_decision(struct monitor *m)
{
    m->must_decide = true;
    schedule_publishing(m);
}

static void
on_observed(struct probes *probes)
{
    schedule_decision(CONTAINER_OF(probes, struct monitor, probes));
}

static void
on_sampled(struct probes *probes)
{
    schedule_publishing(CONTAINER_OF(probes, struct monitor, probes));
}

static const struct probe_reports reports = {
    .observed = on_observed,
    .sampled = on_sampled,
    .sr_check = publish_log_delay,
};

static void
on_job_ended(struct command_runner *commands)
{
    schedule_decision(CONTAINER_OF(commands, struct monitor, commands));
}

static void
on_status_saved(void)
{
    schedule_decision(&the_monitor);
}

static bool
already_granted(const struct monitor *m, uint64_t ticket)
{
    for (int i = 0; i < m->granted_count; i++)
        if (m->granted[i] == ticket)
            return true;
    return false;
}

static void
take_requests(struct monitor *m, usec_t now)
{
    struct cluster_request request;
    struct error err;
    uint64_t ticket = 0;

    while (m->granted_count < MAX_REQUESTS &&
           (ticket = cluster_next_request(m->cluster, ticket, &request))) {
        if (already_granted(m, ticket))
            continue;
        if (topology_request(&m->topology, &request, conf, now, &err))
            m->granted[m->granted_count++] = ticket;
        else
            cluster_answer(m->cluster, ticket, &err);
        topology_decide(&m->topology, now);
    }
}

/* Changes only the topology, apart from refusing requests. */
static void
decide(struct monitor *m)
{
    usec_t now = clock_now();
    struct node_view published;

    wal_sampler_report_progress(&m->probes);
    topology_decide(&m->topology, now);
    take_requests(m, now);
    for (int i = 0; i < m->topology.count; i++) {
        cluster_published_node(i, &published);
        topology_stamp_change(&m->topology, i, &published, time(NULL));
    }
}

static void
save_files(struct monitor *m)
{
    status_file_save(&m->topology, on_status_saved);
    patroni_save(m->patroni);
}

static void
act(struct monitor *m)
{
    topology_store_write(m->store, &m->topology);
    wal_sampler_follow_generation(&m->probes);
    announce_changes(&m->announcer);
    publish_all(&m->publisher);
    fence_sampler_published(&m->probes);
    commands_advance(&m->commands);
    save_files(m);
    while (m->granted_count > 0 && !status_file_busy())
        cluster_answer(m->cluster, m->granted[--m->granted_count], NULL);
}

static void
on_update(struct deferred *d)
{
    struct monitor *m = CONTAINER_OF(d, struct monitor, update);

    if (!m->must_decide) {
        publish_all(&m->publisher);
        fence_sampler_published(&m->probes);
        return;
    }
    m->must_decide = false;
    decide(m);
    act(m);

    /* Some decisions fall due by time alone. */
    bool urgent = m->topology.primary == NO_NODE || publish_catching_up(&m->publisher);
    if (urgent || !timer_running(&m->tick))
        timer_start(&m->tick, urgent ? URGENT_TICK : TICK, on_tick);
}

/* Takes children's reports, their demand for WAL samples, and operators' requests. */
static void
take_input(struct monitor *m)
{
    struct cluster_request request;

    cluster_clear_wakeup();
    probes_take_child_reports(&m->probes);
    fence_sampler_wake(&m->probes);
    wal_sampler_wake(&m->probes);
    orphan_check_wake(&m->probes);
    if (cluster_next_request(m->cluster, 0, &request))
        schedule_decision(m);
}

static void
on_wakeup(evutil_socket_t fd, short what, void *monitor)
{
    (void)fd;
    (void)what;
    take_input(monitor);
}

static void
on_tick(struct timer *t)
{
    struct monitor *m = CONTAINER_OF(t, struct monitor, tick);

    take_input(m);
    schedule_decision(m);
}

static bool
find_primary_session(struct primary_access *access, struct primary_session *session)
{
    const struct monitor *m = CONTAINER_OF(access, struct monitor, primary_access);
    int primary = cluster_primary(m->cluster);
    const struct monitored_node *node = primary == NO_NODE ? NULL : m->probes.nodes[primary];

    if (!node || !node->session.opened || node->state->contact != CONTACT_CURRENT ||
        node->state->facts.role != ROLE_PRIMARY)
        return false;
    *session =
        (struct primary_session){node->id, node->session.opened, node->state->facts.timeline};
    return true;
}

static void
connect_to_primary(struct primary_access *access, int node, struct pq *pq,
                   const struct pq_handler *handler)
{
    const struct monitor *m = CONTAINER_OF(access, struct monitor, primary_access);

    node_login_open(m->probes.nodes[node], pq, handler);
}

void
monitor_create(struct cluster *cluster, bool discard_status)
{
    struct monitor *m = &the_monitor;

    m->cluster = cluster;
    m->store = topology_store_create();
    commands_create(&m->commands, &m->topology, m->store, on_job_ended);
    topology_init(&m->topology);
    topology_configure(&m->topology, conf, clock_now());
    if (discard_status)
        status_file_discard();
    else
        status_file_load(&m->topology);
    topology_store_write(m->store, &m->topology);
    cluster_set_node_count(cluster, conf->node_count);
    twophase_checkpoint_load();
}

static void
start_node(struct monitor *m, int id)
{
    announce_start_node(&m->announcer, id);
    publish_start_node(&m->publisher, id);
    probes_start_node(&m->probes, id);
}

void
monitor_reload(void)
{
    struct monitor *m = &the_monitor;
    struct topology *t = &m->topology;
    uint32_t epochs[MAX_NODES];

    for (int i = 0; i < MAX_NODES; i++)
        epochs[i] = t->nodes[i].epoch;
    topology_configure(t, conf, clock_now());
    for (int i = 0; i < t->count; i++) {
        /* A new epoch here means that the node was removed, or is now another server. */
        if (t->nodes[i].epoch != epochs[i])
            probes_stop_node(&m->probes, i);
        if (m->probes.nodes[i])
            probes_reload_node(&m->probes, i);
        else if (t->nodes[i].configured)
            start_node(m, i);
    }
    patroni_reload(m->patroni);
    schedule_decision(m);
}

void
monitor_start(void)
{
    struct monitor *m = &the_monitor;

    topology_store_read(m->store, &m->topology);
    probes_init(&m->probes, m->cluster, &m->topology, &reports);
    m->patroni = patroni_new(&m->probes);
    m->primary_access = (struct primary_access){find_primary_session, connect_to_primary};
    m->running = true;
    background_start();
    commands_start(&m->commands);
    event_assign(&wakeup, loop_base, cluster_wakeup_fd(), EV_READ | EV_PERSIST, on_wakeup, m);
    event_add(&wakeup, NULL);
    announce_start(&m->announcer, &m->probes);
    publish_start(&m->publisher, &m->probes);
    fence_sampler_start(&m->probes);
    monitor_reload();
    wal_sampler_start(&m->probes);
    twophase_checkpoint_start(&m->primary_access);
    cluster_touch(m->cluster);
    take_input(m);
    sync_query_start(&m->probes);
}

void
monitor_finish(void (*done)(void))
{
    sync_query_finish(done);
}

void
monitor_stop(void)
{
    struct monitor *m = &the_monitor;

    sync_query_stop();
    m->running = false;
    defer_cancel(&m->update);
    timer_stop(&m->tick);
    event_del(&wakeup);
    wal_sampler_stop(&m->probes);
    fence_sampler_stop(&m->probes);
    orphan_check_stop(&m->probes);
    patroni_stop(m->patroni);
    commands_stop(&m->commands);
    twophase_checkpoint_stop();
    for (int i = 0; i < m->topology.count; i++)
        probes_stop_node(&m->probes, i);
    do
        save_files(m);
    while ((status_file_busy() || member_store_busy()) && background_wait(STOP_TIMEOUT_MS));
}
