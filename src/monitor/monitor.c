/*
 * monitor.c - the monitor's loop: the probes report, one function decides, and then it acts
 *
 * The order is decide, store, publish, act. A monitor that dies before the topology is stored has
 * done nothing. After that, its successor publishes the same and runs the jobs that are left.
 */
#include "monitor/monitor.h"

#include "background/task.h"
#include "cluster/cluster_writer.h"
#include "cluster/clusters.h"
#include "monitor/act/announce.h"
#include "monitor/act/command.h"
#include "monitor/act/group_link.h"
#include "monitor/act/publish.h"
#include "monitor/act/status_file.h"
#include "monitor/act/topology_store.h"
#include "monitor/decide/agreement.h"
#include "monitor/decide/topology.h"
#include "monitor/member_store.h"
#include "monitor/probe/fence_sampler.h"
#include "monitor/probe/node_login.h"
#include "monitor/probe/orphan_check.h"
#include "monitor/probe/patroni.h"
#include "monitor/probe/probes.h"
#include "monitor/probe/sync_query.h"
#include "monitor/probe/wal_sampler.h"
#include "net/http_client.h"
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
    struct saved_file status_file;
    struct group_link group;

    struct timer tick;
    struct deferred update;
    bool must_decide, running;

    /* Requests that are in force, and are answered once the status file says so too. */
    uint64_t granted[MAX_REQUESTS];
    int granted_count;
};

/* By cluster id, with no gaps. A cluster that leaves the configuration keeps its own, with no
 * nodes. */
static struct monitor *monitors[MAX_CLUSTERS];
static int monitor_count;
static struct event wakeup;
static void (*on_finished)(void);
static bool is_trial;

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
on_status_saved(struct saved_file *file)
{
    schedule_decision(CONTAINER_OF(file, struct monitor, status_file));
}

static bool
already_granted(const struct monitor *m, uint64_t ticket)
{
    for (int i = 0; i < m->granted_count; i++)
        if (m->granted[i] == ticket)
            return true;
    return false;
}

/* A suspension comes from a pause, which every proxy of a group tells its own monitor of. */
static enum request_outcome
carry_out(struct monitor *m, uint64_t ticket, const struct cluster_request *request, usec_t now,
          struct error *err)
{
    if (group_enabled() && request->kind != REQUEST_SUSPEND && request->kind != REQUEST_RESUME)
        return group_link_request(&m->topology, ticket, request, err);
    return topology_request(&m->topology, request, conf, now, err) ? REQUEST_DONE : REQUEST_REFUSED;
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

        enum request_outcome outcome = carry_out(m, ticket, &request, now, &err);
        if (outcome == REQUEST_DONE)
            m->granted[m->granted_count++] = ticket;
        else if (outcome == REQUEST_REFUSED)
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
    if (group_enabled() && !is_trial) {
        struct group_view view = group_view(now);

        agreement_follow(&m->topology, &view, now);
        group_link_clear_requests(&m->topology);
    }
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
    if (!cluster_settings(m->cluster)->configured)
        return;
    status_file_save(&m->status_file, &m->topology);
    patroni_save(m->patroni);
}

static void
act(struct monitor *m)
{
    topology_store_write(m->store, &m->topology);
    wal_sampler_follow_generation(&m->probes);
    publish_all(&m->publisher);
    fence_sampler_published(&m->probes);
    announce_changes(&m->announcer);
    if (is_trial)
        return;
    commands_advance(&m->commands);
    if (group_enabled())
        group_link_update(&m->group, &m->topology);
    save_files(m);
    while (m->granted_count > 0 && !m->status_file.busy)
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
    bool urgent = cluster_settings(m->cluster)->configured &&
                  (m->topology.primary == NO_NODE || publish_catching_up(&m->publisher));
    if (urgent || !timer_running(&m->tick))
        timer_start(&m->tick, urgent ? URGENT_TICK : TICK, on_tick);
}

/* Takes children's reports, their demand for WAL samples, and operators' requests. */
static void
take_input(struct monitor *m)
{
    struct cluster_request request;

    probes_take_child_reports(&m->probes);
    fence_sampler_wake(&m->probes);
    wal_sampler_wake(&m->probes);
    orphan_check_wake(&m->probes);
    if (cluster_next_request(m->cluster, 0, &request))
        schedule_decision(m);
}

static void
on_wakeup(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    (void)arg;
    cluster_clear_wakeup();
    for (int id = 0; id < monitor_count; id++)
        take_input(monitors[id]);
    if (group_enabled())
        group_take_input();
}

static void
on_group_changed(void)
{
    for (int id = 0; id < monitor_count; id++)
        schedule_decision(monitors[id]);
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

static struct monitored_node *
find_node(int node)
{
    int id = cluster_id(cluster_of_node(node));

    return id < monitor_count ? monitors[id]->probes.nodes[node] : NULL;
}

/* Whether the configuration has a cluster that has no monitor in this process. */
static bool
next_cluster_exists(void)
{
    return monitor_count < MAX_CLUSTERS && conf->clusters[monitor_count].name[0];
}

static struct monitor *
add_monitor(void)
{
    int id = monitor_count++;
    struct monitor *m = monitors[id] = xcalloc(1, sizeof *m);

    m->cluster = clusters_get(id);
    m->store = topology_store_of(id);
    commands_create(&m->commands, &m->topology, m->store, on_job_ended);
    status_file_init(&m->status_file, id, on_status_saved);
    return m;
}

/* Once in the life of the daemon. */
static void
store_first_topology(struct monitor *m, bool from_file)
{
    cluster_open(m->cluster);
    topology_init(&m->topology, cluster_id(m->cluster));
    topology_configure(&m->topology, conf, clock_now());
    if (from_file && cluster_settings(m->cluster)->configured)
        status_file_load(&m->topology);
    for (int i = 0; i < m->topology.count; i++)
        if (m->topology.nodes[i].configured)
            cluster_add_node(m->cluster, i);
    cluster_set_node_count(m->cluster, m->topology.count);
    topology_store_write(m->store, &m->topology);
}

void
monitor_create(bool discard_status)
{
    topology_stores_create();
    while (next_cluster_exists()) {
        struct monitor *m = add_monitor();

        if (discard_status)
            status_file_discard(cluster_id(m->cluster));
        store_first_topology(m, !discard_status);
    }
    twophase_checkpoint_load();
}

void
monitor_close_pipes(void)
{
    for (int id = 0; id < monitor_count; id++)
        commands_close_pipe(&monitors[id]->commands);
}

static void
start_node(struct monitor *m, int id)
{
    announce_start_node(&m->announcer, id);
    publish_start_node(&m->publisher, id);
    probes_start_node(&m->probes, id);
}

static void
reload_cluster(struct monitor *m)
{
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

static void
start_cluster(struct monitor *m)
{
    if (topology_store_is_empty(m->store)) {
        member_store_load(cluster_id(m->cluster));
        store_first_topology(m, true);
    }
    topology_store_read(m->store, &m->topology);
    probes_init(&m->probes, m->cluster, &m->topology, &reports);
    m->patroni = patroni_new(&m->probes);
    m->primary_access = (struct primary_access){find_primary_session, connect_to_primary};
    m->running = true;
    commands_start(&m->commands);
    announce_start(&m->announcer, &m->probes);
    publish_start(&m->publisher, &m->probes);
    fence_sampler_start(&m->probes);
    reload_cluster(m);
    wal_sampler_start(&m->probes);
    if (!is_trial)
        twophase_checkpoint_watch(m->cluster, &m->primary_access);
    cluster_touch(m->cluster);
    take_input(m);
}

void
monitor_reload(void)
{
    if (group_enabled())
        group_reload();
    while (next_cluster_exists())
        add_monitor();
    for (int id = 0; id < monitor_count; id++) {
        if (monitors[id]->running)
            reload_cluster(monitors[id]);
        else
            start_cluster(monitors[id]);
    }
}

void
monitor_start(void)
{
    background_start();
    event_assign(&wakeup, loop_base, cluster_wakeup_fd(), EV_READ | EV_PERSIST, on_wakeup, NULL);
    event_add(&wakeup, NULL);
    if (group_enabled())
        group_start(on_group_changed);
    monitor_reload();
    twophase_checkpoint_start();
    sync_query_start(find_node);
}

void
monitor_start_trial(void)
{
    is_trial = true;
    background_start();
    for (int id = 0; id < monitor_count; id++)
        start_cluster(monitors[id]);
}

void
monitor_end_trial(void)
{
    for (int id = 0; id < monitor_count; id++)
        for (int i = 0; i < monitors[id]->topology.count; i++)
            probes_stop_node(&monitors[id]->probes, i);
}

static void
leave_group(void)
{
    group_leave(on_finished);
}

void
monitor_finish(void (*done)(void))
{
    on_finished = done;
    sync_query_finish(group_enabled() ? leave_group : done);
}

static void
stop_cluster(struct monitor *m)
{
    m->running = false;
    defer_cancel(&m->update);
    timer_stop(&m->tick);
    wal_sampler_stop(&m->probes);
    fence_sampler_stop(&m->probes);
    orphan_check_stop(&m->probes);
    patroni_stop(m->patroni);
    commands_stop(&m->commands);
}

static void
finish_cluster(struct monitor *m)
{
    for (int i = 0; i < m->topology.count; i++)
        probes_stop_node(&m->probes, i);
    do
        save_files(m);
    while ((m->status_file.busy || member_store_busy(cluster_id(m->cluster))) &&
           background_wait(STOP_TIMEOUT_MS));
}

void
monitor_stop(void)
{
    sync_query_stop();
    event_del(&wakeup);
    for (int id = 0; id < monitor_count; id++)
        stop_cluster(monitors[id]);
    if (group_enabled())
        group_stop();
    http_client_stop();
    twophase_checkpoint_stop();
    for (int id = 0; id < monitor_count; id++)
        finish_cluster(monitors[id]);
}
