/* topology.c - the changes of status, and the commands that each calls for */
#include "monitor/topology.h"

#include <string.h>

void
topology_init(struct topology *t)
{
    memset(t, 0, sizeof *t);
    t->primary = t->incumbent = t->holder = NO_NODE;
}

static bool
same_server(const struct node_state *n, const struct node_config *c)
{
    return n->configured && c->configured && n->port == c->port &&
           strncmp(n->host, c->hostname, sizeof n->host - 1) == 0;
}

/* The id that this server has had so far, or NO_NODE. */
static int
former_id(const struct topology *t, const struct node_config *c)
{
    for (int i = 0; i < t->count; i++)
        if (same_server(&t->nodes[i], c))
            return i;
    return NO_NODE;
}

/* Jobs name nodes by id, so those that wait must not reach the next server to have this one. */
static void
strike_from_jobs(struct topology *t, int node)
{
    int kept = t->run.started;

    for (int i = kept; i < t->job_count; i++) {
        struct job job = t->jobs[i];
        int16_t *others[] = {&job.main, &job.old_main, &job.old_primary};

        for (size_t k = 0; k < ARRAY_LEN(others); k++)
            if (*others[k] == node)
                *others[k] = NO_NODE;
        if (job.node != node)
            t->jobs[kept++] = job;
    }
    t->job_count = kept;
}

static void
replace_node(struct topology *t, int node, const struct node_config *c, bool detached)
{
    struct node_state *n = &t->nodes[node];

    *n = (struct node_state){.epoch = n->epoch + n->configured, .configured = c->configured};
    if (c->configured) {
        copy_text(n->host, sizeof n->host, c->hostname);
        n->port = c->port;
        n->detached = detached;
        n->status = detached ? NODE_DOWN : NODE_WAITING;
    }
    strike_from_jobs(t, node);
    if (t->primary == node)
        t->primary = NO_NODE;
    if (t->holder == node)
        t->holder = NO_NODE;
}

void
topology_configure(struct topology *t, const struct config *config, usec_t now)
{
    bool detached[MAX_NODES] = {0};
    int incumbent = NO_NODE, configured = 0, kept = 0;

    for (int i = 0; i < config->node_count; i++) {
        const struct node_config *c = &config->nodes[i];
        int former = same_server(&t->nodes[i], c) ? i : former_id(t, c);

        configured += c->configured;
        if (former == NO_NODE)
            continue;
        kept++;
        detached[i] = t->nodes[former].detached;
        if (former == t->incumbent)
            incumbent = i;
    }
    if (incumbent != t->incumbent)
        t->era++;
    t->incumbent = incumbent;
    if (kept == 0) {
        t->system_id = t->timeline = t->passed_over = 0;
        t->elected = false;
    }
    t->count = MAX(t->count, config->node_count);
    if (config->patroni.agents.count == 0 || t->patroni == PATRONI_ABSENT)
        t->patroni = config->patroni.agents.count > 0 ? PATRONI_ACTIVE : PATRONI_ABSENT;
    t->lone = configured == 1 && t->patroni == PATRONI_ABSENT;
    for (int i = 0; i < t->count; i++) {
        const struct node_config *c = &config->nodes[i];
        struct node_state *n = &t->nodes[i];

        if (!same_server(n, c))
            replace_node(t, i, c, detached[i]);
        if (t->patroni == PATRONI_ABSENT) {
            n->leader = (struct leader_claim){0};
            n->noloadbalance = false;
        }
        n->detached = n->detached && !t->lone;
        n->always_primary = c->flags & FLAG_ALWAYS_PRIMARY;
        n->may_fail_over = !(c->flags & FLAG_DISALLOW_TO_FAILOVER) &&
                           (c->health_check_period > 0 || config->failover_on_backend_error);
    }
    t->on_rival = config->on_rival_primary;
    t->auto_failback = config->auto_failback;
    t->auto_failback_interval = config->auto_failback_interval;
    t->detach_false_primary = config->detach_false_primary;
    t->patience = now + ELECTION_PATIENCE;
}

/* What Pgpool-II's scripts call the main node: the lowest id that is not down. */
static int
main_node(const struct topology *t)
{
    for (int i = 0; i < t->count; i++)
        if (t->nodes[i].status == NODE_UP || t->nodes[i].status == NODE_WAITING)
            return i;
    return NO_NODE;
}

static void
add_job(struct topology *t, enum job_kind kind, int node, int main, int old_main, int old_primary)
{
    if (t->job_count == MAX_JOBS) {
        t->jobs_dropped++;
        return;
    }
    t->jobs[t->job_count++] =
        (struct job){kind, (int16_t)node, (int16_t)main, (int16_t)old_main, (int16_t)old_primary};
}

void
topology_finish_job(struct topology *t)
{
    t->job_count--;
    memmove(t->jobs, t->jobs + 1, (size_t)t->job_count * sizeof t->jobs[0]);
    t->run = (struct job_run){0};
}

/* Jobs run one at a time, so a rebuild must not hold up the failover of the new primary for long.
 */
usec_t
topology_job_timeout(const struct topology *t, const struct config *config)
{
    usec_t own = config->follow_primary_command_timeout, general = config->failover_command_timeout;

    if (t->jobs[0].kind != JOB_FOLLOW_PRIMARY)
        return general;
    for (int i = 1; i < t->job_count && *config->failover_command && general; i++)
        if (t->jobs[i].kind == JOB_FAILOVER && t->jobs[i].node == t->jobs[i].old_primary)
            return own ? MIN(own, general) : general;
    return own;
}

int
topology_wal_source(const struct topology *t)
{
    return t->primary == t->incumbent || t->hold != HOLD_NONE ? t->incumbent : NO_NODE;
}

/* successor is the node for %m, or NO_NODE for the main node. */
static void
mark_down(struct topology *t, int node, int successor)
{
    struct node_state *n = &t->nodes[node];
    int old_main = main_node(t);

    if (n->status == NODE_DOWN)
        return;
    n->status = NODE_DOWN;
    n->caught_up = false;
    n->epoch++;
    add_job(t, JOB_FAILOVER, node, successor != NO_NODE ? successor : main_node(t), old_main,
            t->incumbent);
}

static void
mark_up(struct topology *t, int node)
{
    struct node_state *n = &t->nodes[node];
    bool was_down = n->status == NODE_DOWN;
    int old_main = main_node(t);

    n->status = NODE_UP;
    if (was_down)
        add_job(t, JOB_FAILBACK, node, main_node(t), old_main, t->incumbent);
}

/* A failover_command that is still waiting must not promote a second successor. */
static void
tell_jobs_of_successor(struct topology *t, int successor)
{
    for (struct job *job = t->jobs + t->run.started; job < t->jobs + t->job_count; job++)
        if (job->kind == JOB_FAILOVER && job->node == job->old_primary && job->node != successor)
            job->old_primary = (int16_t)successor;
}

/* Records a node that is known to be out of recovery as the primary in use. */
static void
adopt(struct topology *t, int node)
{
    const struct server_facts *facts = &t->nodes[node].facts;
    bool told = t->nodes[node].contact != CONTACT_BLIND && facts->role == ROLE_PRIMARY;
    uint64_t system_id = told && facts->system_id ? facts->system_id : t->system_id;
    uint32_t timeline = told ? facts->timeline : t->timeline;
    int old = t->incumbent;

    if (t->elected && old == node && system_id == t->system_id && timeline == t->timeline)
        return;
    if (old != node || system_id != t->system_id || timeline != t->timeline)
        t->passed_over = 0;
    for (int i = 0; i < t->count; i++) {
        struct node_state *n = &t->nodes[i];

        n->proven = n->diverged = n->caught_up = n->follows_rival = false;
        n->matched_at = 0;
        /* If the new leader fails at once, the old one's last word must not bring it back. */
        if (i != node)
            n->leader = (struct leader_claim){0};
        if (t->elected && old != NO_NODE && old != node && i != node && n->configured)
            add_job(t, JOB_FOLLOW_PRIMARY, i, node, main_node(t), old);
    }
    tell_jobs_of_successor(t, node);
    t->incumbent = node;
    t->system_id = system_id;
    t->timeline = timeline;
    t->elected = true;
    t->era++;
}

static void
elect(struct topology *t, usec_t now)
{
    struct election result = election_choose(t, now);
    int chosen = result.primary;

    if (result.hold != t->hold)
        t->held_since = now;
    t->hold = result.hold;
    /* A primary that is only away or held keeps its connections: they may well survive. */
    if (t->holder != NO_NODE && t->holder != chosen && t->hold == HOLD_NONE &&
        (chosen != NO_NODE || node_serving(&t->nodes[t->holder]))) {
        t->nodes[t->holder].epoch++;
        t->holder = NO_NODE;
    }
    t->primary = chosen;
    if (chosen == NO_NODE)
        return;
    /* Only a login tests a guess, so no connection from before it may be used. */
    if (t->holder != chosen && t->nodes[chosen].contact == CONTACT_BLIND)
        t->nodes[chosen].epoch++;
    t->holder = chosen;
    if (!node_serving(&t->nodes[chosen]))
        return;
    mark_up(t, chosen);
    if (node_role(&t->nodes[chosen]) == ROLE_PRIMARY)
        adopt(t, chosen);
}

static void
bury(struct topology *t, int node, usec_t now)
{
    struct node_state *n = &t->nodes[node];

    if (n->liveness != LIVENESS_DEAD) {
        n->abandoned = false;
        return;
    }
    if (n->may_fail_over && now >= t->suspended_until)
        mark_down(t, node, NO_NODE);
    else if (!n->abandoned)
        n->epoch++;
    n->abandoned = true;
}

/* Brings a node that is down back if it deserves it, and returns its standing. */
static enum standing
rejoin(struct topology *t, int node, enum standing standing, usec_t now)
{
    struct node_state *n = &t->nodes[node];

    if (standing != STANDING_FOLLOWER && standing != STANDING_BLIND)
        return standing;
    if (!t->auto_failback ||
        (n->rejoined_at != 0 && now - n->rejoined_at < t->auto_failback_interval))
        return STANDING_NEEDS_ATTACH;
    if (standing == STANDING_FOLLOWER && (t->primary == NO_NODE || !n->caught_up))
        return STANDING_BEHIND;
    for (int i = 0; i < t->job_count; i++)
        if (t->jobs[i].node == node)
            return standing == STANDING_BLIND ? standing : STANDING_BEHIND;
    n->rejoined_at = now;
    mark_up(t, node);
    return standing;
}

static void
judge(struct topology *t, int node, usec_t now)
{
    struct node_state *n = &t->nodes[node];
    enum standing standing = standing_judge(t, node, now);
    bool bystander = t->primary != NO_NODE && t->primary == t->incumbent && node_serving(n) &&
                     t->nodes[t->primary].contact != CONTACT_LOST;
    bool false_primary = bystander && node_role(n) == ROLE_PRIMARY;

    if (standing == STANDING_FOLLOWER)
        n->proven = t->elected;
    else if (standing == STANDING_OTHER_HISTORY || standing == STANDING_UNPROVEN)
        n->proven = false;
    /* Writes go on in spite of it: it is detached, or a setting says so. */
    if (bystander && !node_foreign(t, n) && n->facts.timeline > t->timeline) {
        t->passed_over = MAX(t->passed_over, n->facts.timeline);
        n->promoted = false;
    }
    /* A copy that runs beside the primary gets none of its writes. */
    if (false_primary && rival_is_copy(t, node))
        t->passed_over = MAX(t->passed_over, t->timeline);
    if (n->status == NODE_WAITING && n->liveness == LIVENESS_ALIVE)
        mark_up(t, node);
    if (false_primary && t->detach_false_primary && n->may_fail_over && now >= t->suspended_until)
        mark_down(t, node, NO_NODE);
    else if (n->status == NODE_DOWN)
        standing = rejoin(t, node, standing, now);
    n->standing = standing;
}

void
topology_decide(struct topology *t, usec_t now)
{
    for (int i = 0; i < t->count && t->primary == NO_NODE; i++) {
        struct node_state *n = &t->nodes[i];

        if (n->reported == ROLE_STANDBY && now - n->reported_at >= REPORT_LIFETIME) {
            n->reported = ROLE_UNKNOWN;
            if (t->incumbent == i && n->contact == CONTACT_BLIND)
                t->incumbent = NO_NODE;
        }
    }
    if (rival_may_be_passed_over(t, now))
        rival_pass_over(t);
    rival_forget_if_gone(t);
    /* The election comes first: if a dead primary has a successor, no script must promote. */
    elect(t, now);
    for (int i = 0; i < t->count; i++)
        if (t->nodes[i].configured)
            bury(t, i, now);
    for (int i = 0; i < t->count; i++) {
        if (i == t->primary && node_serving(&t->nodes[i]))
            t->nodes[i].standing = STANDING_PRIMARY;
        else if (t->nodes[i].configured)
            judge(t, i, now);
    }
}

#define REFUSE(...) error_set(err, SQLSTATE_INVALID_PARAMETER_VALUE, __VA_ARGS__)

static bool
attach(struct topology *t, int node, struct error *err)
{
    if (t->nodes[node].liveness != LIVENESS_ALIVE)
        return REFUSE("node %d does not answer", node);
    t->nodes[node].detached = false;
    mark_up(t, node);
    return true;
}

static bool
detach(struct topology *t, int node, int successor, const struct config *config, struct error *err)
{
    if (config->nodes[node].flags & FLAG_DISALLOW_TO_FAILOVER)
        return REFUSE("node %d has the flag DISALLOW_TO_FAILOVER", node);
    if (t->lone)
        return REFUSE("node %d is the only node", node);
    t->nodes[node].detached = true;
    mark_down(t, node, successor);
    return true;
}

static bool
promote(struct topology *t, int node, struct error *err)
{
    struct node_state *n = &t->nodes[node];
    uint32_t timeline_left = node_foreign(t, n) ? 0 : t->timeline;

    if (!node_serving(n))
        return REFUSE("node %d is not taking queries", node);
    if (n->contact != CONTACT_BLIND && n->facts.role == ROLE_STANDBY) {
        REFUSE("node %d is in recovery", node);
        error_hint(err, "Promote the server first, or ask for a switchover.");
        return false;
    }
    if (n->contact == CONTACT_BLIND) {
        n->facts = (struct server_facts){0};
        n->reported = ROLE_UNKNOWN;
    }
    n->detached = false;
    mark_up(t, node);
    adopt(t, node);
    /* The operator's choice also stands against newer timelines, even on nodes that are away. */
    rival_pass_over(t);
    if (timeline_left > t->timeline)
        t->passed_over = MAX(t->passed_over, timeline_left);
    t->primary = node;
    t->hold = HOLD_NONE;
    return true;
}

static bool
switch_over(struct topology *t, int node, const struct config *config, struct error *err)
{
    if (!*config->failover_command)
        return REFUSE("a switchover needs failover_command");
    if (t->incumbent == NO_NODE)
        return REFUSE("there is no primary to switch over from");
    if (t->incumbent == node)
        return REFUSE("node %d is already the primary", node);
    if (t->nodes[node].standing != STANDING_FOLLOWER)
        return REFUSE("node %d %s", node, standing_text(t->nodes[node].standing));
    if (t->nodes[t->incumbent].status == NODE_DOWN)
        return REFUSE("the primary, node %d, is already down", t->incumbent);
    return detach(t, t->incumbent, node, config, err);
}

bool
topology_request(struct topology *t, const struct cluster_request *request,
                 const struct config *config, usec_t now, struct error *err)
{
    int node = request->node;

    if (request->kind == REQUEST_SUSPEND || request->kind == REQUEST_RESUME) {
        t->suspended_until = request->kind == REQUEST_SUSPEND ? now + request->duration : 0;
        return true;
    }
    if (node < 0 || node >= t->count || !t->nodes[node].configured)
        return REFUSE("there is no node %d", node);
    if (request->kind == REQUEST_ATTACH)
        return attach(t, node, err);
    if (request->kind == REQUEST_DETACH)
        return detach(t, node, NO_NODE, config, err);
    if (t->patroni == PATRONI_ACTIVE) {
        REFUSE("Patroni decides which node is the primary");
        error_hint(err, "Use patronictl switchover, or pause Patroni first.");
        return false;
    }
    for (int i = 0; i < t->count; i++)
        if (i != node && t->nodes[i].configured && t->nodes[i].always_primary)
            return REFUSE("node %d has the flag ALWAYS_PRIMARY", i);
    return request->kind == REQUEST_PROMOTE ? promote(t, node, err)
                                            : switch_over(t, node, config, err);
}
