/*
 * fence_sampler.c - asks for WAL positions at once while reads wait for them
 *
 * The answers go to wal_sampler.c like any others, so a fence passes the same checks of a standby's
 * history. This file decides only when to ask.
 */
#include "monitor/probe/fence_sampler.h"

#include "cluster/fence.h"
#include "monitor/decide/topology.h"
#include "monitor/probe/node_session.h"

/* Between questions to a standby that has yet to pass a fence, as a share of the longest wait. */
#define POLLS_PER_WAIT 16
#define SHORTEST_POLL 100 /* microseconds */

static bool
is_sampling(const struct monitored_node *node)
{
    return node->session.pq.busy && node->session.running == QUERY_POSITIONS;
}

/* Whether reads may be waiting for this node. */
static bool
is_awaited(const struct monitored_node *node, usec_t horizon)
{
    struct node_view view;

    if (!node || node->state->eligibility != ELIGIBILITY_FOLLOWER)
        return false;
    cluster_node(node->id, &view);
    return view.position_known && view.replayed_until <= horizon &&
           view.lag_time < conf->read_your_writes_wait;
}

static void
on_poll(struct precise_timer *t)
{
    struct probes *probes = CONTAINER_OF(t, struct probes, fences.poll);
    struct fence_demand demand = fence_take_demand(probes->cluster);
    const struct wal_sample *newest = wal_history_newest(&probes->wal.history);

    for (int i = 0; i < probes->topology->count && newest && clock_now() < demand.until; i++) {
        struct monitored_node *node = probes->nodes[i];

        if (is_awaited(node, demand.horizon) && node->replay.position < newest->end &&
            !is_sampling(node))
            node_session_ask(node, QUERY_POSITIONS);
    }
}

/* Every answer is published, so each one leads here again until no read waits. */
void
fence_sampler_wake(struct probes *probes)
{
    struct fence_demand demand = fence_take_demand(probes->cluster);
    const struct wal_sample *newest = wal_history_newest(&probes->wal.history);
    int source = topology_wal_source(probes->topology);
    bool any_behind = false;

    if (clock_now() >= demand.until || source == NO_NODE || !probes->nodes[source])
        return;
    if ((!newest || newest->last <= demand.horizon) && !is_sampling(probes->nodes[source]))
        node_session_ask(probes->nodes[source], QUERY_POSITIONS);
    for (int i = 0; i < probes->topology->count && newest; i++)
        any_behind |= is_awaited(probes->nodes[i], demand.horizon) &&
                      probes->nodes[i]->replay.position < newest->end &&
                      !is_sampling(probes->nodes[i]);
    if (any_behind && !probes->fences.poll.running)
        precise_timer_start(&probes->fences.poll,
                            MAX(conf->read_your_writes_wait / POLLS_PER_WAIT, SHORTEST_POLL));
}

void
fence_sampler_published(struct probes *probes)
{
    bool advanced = false;

    for (int i = 0; i < probes->topology->count; i++) {
        usec_t until = probes->nodes[i] ? probes->nodes[i]->replay.until : 0;

        advanced |= until > probes->fences.announced[i];
        probes->fences.announced[i] = until;
    }
    if (advanced)
        fence_wake_subscribers();
    fence_sampler_wake(probes);
}

void
fence_sampler_start(struct probes *probes)
{
    precise_timer_open(&probes->fences.poll, on_poll);
}

void
fence_sampler_stop(struct probes *probes)
{
    precise_timer_close(&probes->fences.poll);
}
