/*
 * sampler.c - WAL positions: the primary's first, then those of the standbys that were short of it
 *
 * Each link's round gives a sample a second. While children hold reads back for want of a newer
 * one, there is one every few milliseconds.
 */
#include "monitor/watch.h"

#include "cluster/cluster_writer.h"
#include "monitor/wal_history.h"

#define QUICK_PERIOD (5 * MSEC)
#define QUICK_TAIL (20 * MSEC)
#define MATCH_WINDOW (2 * SECOND)
#define CAUGHT_UP_LAG SECOND
/* Longer than wal_writer_delay, within which asynchronous commits are flushed anyway. */
#define FLUSH_PATIENCE (250 * MSEC)
#define FLUSH_SPACING SECOND

static struct wal_history history;
static uint32_t era;
static struct timer quick;
static usec_t last_wanted, unflushed_since, last_flush;

static struct watch *
primary_watch(void)
{
    int source = topology_wal_source(&topology);

    return source == NO_NODE ? NULL : watches[source];
}

/* Why this standby's position cannot be compared with the primary's, or NULL. */
static const char *
obstacle(const struct node_state *n)
{
    const struct node_state *primary;

    if (!topology.elected || topology.incumbent == NO_NODE)
        return "has no primary to be compared with";
    primary = &topology.nodes[topology.incumbent];
    if (n->several || primary->several)
        return "has no known position: one address leads to several servers";
    if (!n->facts.has_positions ||
        (primary->facts.role != ROLE_UNKNOWN && !primary->facts.has_positions))
        return "has no known position: the WAL functions cannot be used";
    return NULL;
}

static bool
quick_samples_help(void)
{
    for (int i = 0; i < topology.count && conf->sr_check_period > 0 && primary_watch(); i++)
        if (topology.nodes[i].standing == STANDING_FOLLOWER && !obstacle(&topology.nodes[i]))
            return true;
    return false;
}

static void
on_quick(struct timer *t)
{
    usec_t now = clock_now();
    bool wanted = cluster_take_want(monitored_cluster);

    if (wanted)
        last_wanted = now;
    else if (now - last_wanted > QUICK_TAIL && cluster_await_want(monitored_cluster))
        return;
    if (!quick_samples_help()) {
        timer_start(t, 10 * QUICK_PERIOD, on_quick);
        return;
    }
    if (now - last_wanted <= QUICK_TAIL)
        link_ask(primary_watch(), QUERY_POSITIONS);
    timer_start(t, QUICK_PERIOD, on_quick);
}

void
sampler_wake(void)
{
    if (!timer_running(&quick))
        on_quick(&quick);
}

void
sampler_start(void)
{
    era = topology.era;
    sampler_wake();
}

void
sampler_stop(void)
{
    timer_stop(&quick);
}

void
sampler_follow_era(void)
{
    if (era == topology.era)
        return;
    era = topology.era;
    history.count = 0;
    unflushed_since = 0;
    for (int i = 0; i < topology.count; i++)
        if (watches[i])
            watches[i]->replay = (struct replay){0};
    if (primary_watch()) {
        link_ask(primary_watch(), QUERY_POSITIONS);
        link_ask(primary_watch(), QUERY_SENDERS);
    }
}

/*
 * WAL that holds no commit (an open transaction's, or a page pruned by a read) can stay unsent for
 * many seconds. No standby can reach the insert position meanwhile, and nothing shows that there
 * is no asynchronous commit in it. So if reads are waiting, the primary is made to flush.
 */
static void
hasten_flush(struct watch *primary, bool flush_moved)
{
    const struct wal_sample *newest = wal_history_newest(&history);

    if (newest->end <= newest->flushed)
        unflushed_since = 0;
    else if (flush_moved || unflushed_since == 0)
        unflushed_since = newest->last;
    if (unflushed_since && newest->last - unflushed_since >= FLUSH_PATIENCE &&
        newest->last - last_wanted <= QUICK_TAIL && newest->last - last_flush >= FLUSH_SPACING &&
        quick_samples_help()) {
        last_flush = newest->last;
        link_ask(primary, QUERY_FLUSH);
    }
}

static void
take_primary(struct watch *primary)
{
    const struct survey *s = &primary->link.survey;
    const struct wal_sample *newest = wal_history_newest(&history);
    bool flush_moved = !newest || newest->flushed != s->flushed;

    wal_history_add(&history, primary->link.sent, s->insert, s->flushed, s->page_size);
    hasten_flush(primary, flush_moved);
    newest = wal_history_newest(&history);
    for (int i = 0; i < topology.count; i++) {
        struct watch *w = watches[i];

        if (!w || w->state->facts.role != ROLE_STANDBY || node_foreign(&topology, w->state) ||
            obstacle(w->state))
            continue;
        if (w->replay.answered && w->replay.answered < primary->link.sent &&
            w->replay.position > s->insert && !w->state->diverged) {
            w->state->diverged = true;
            w->state->matched_at = 0;
            monitor_reconsider();
        }
        if (w->replay.position < newest->end)
            link_ask(w, QUERY_POSITIONS);
    }
}

static usec_t
lag_time(const struct watch *w)
{
    usec_t lag = wal_lag_time(&history, w->replay.position, w->replay.asked);

    /* It was behind before the first sample. How far, only its last commit can tell. */
    if (history.count > 0 && w->replay.position < history.samples[0].replayable)
        lag = MAX(lag, w->link.survey.replay_age);
    return lag;
}

static bool
caught_up(const struct watch *w)
{
    const struct node_state *n = w->state;

    if (obstacle(n))
        return n->facts.receiver != 0 || !n->facts.has_positions;
    return n->facts.receiver != 0 && wal_reached(&history, w->replay.position, w->link.opened) &&
           lag_time(w) <= MAX(CAUGHT_UP_LAG, conf->delay_threshold_by_time);
}

static bool
ends_where_a_rival_does(const struct survey *standby)
{
    for (int i = 0; i < topology.count; i++)
        if (watches[i] && watches[i]->state->facts.role == ROLE_PRIMARY &&
            rival_is_undecided(&topology, i) && standby->received != 0 &&
            watches[i]->link.survey.flushed == standby->received)
            return true;
    return false;
}

static void
take_standby(struct watch *w)
{
    const struct survey *s = &w->link.survey;
    struct node_state *n = w->state;
    usec_t now = clock_now();

    if (s->replayed < w->replay.position)
        w->replay.until = 0;
    w->replay.position = s->replayed;
    w->replay.asked = w->link.sent;
    w->replay.answered = now;
    if (!obstacle(n) && (wal_matches(&history, s->received, now - MATCH_WINDOW) ||
                         wal_matches(&history, s->replayed, now - MATCH_WINDOW))) {
        n->matched_at = now;
        n->diverged = false;
    }
    n->follows_rival = n->matched_at != now && ends_where_a_rival_does(s);
    if (n->standing != STANDING_FOLLOWER || n->follows_rival)
        monitor_reconsider();
    if (n->standing == STANDING_BEHIND && primary_watch() &&
        primary_watch()->link.sent < w->link.opened)
        link_ask(primary_watch(), QUERY_POSITIONS);
}

void
sampler_take(struct watch *w)
{
    const struct server_facts *facts = &w->state->facts;

    /* What has just been learnt of the primary may end the era, once it has been considered. */
    if (w == primary_watch() && facts->role == ROLE_PRIMARY && era == topology.era &&
        facts->timeline == topology.timeline && !node_foreign(&topology, w->state))
        take_primary(w);
    else if (facts->role == ROLE_STANDBY)
        take_standby(w);
    monitor_republish();
}

void
sampler_judge_progress(void)
{
    for (int i = 0; i < topology.count; i++)
        if (watches[i] && watches[i]->state->contact == CONTACT_SURVEYED)
            watches[i]->state->caught_up = watches[i]->link.opened && caught_up(watches[i]);
}

const char *
sampler_describe(struct watch *w, struct node_view *view)
{
    const char *why = conf->sr_check_period == 0 ? "has no known position: sr_check_period is 0"
                                                 : obstacle(w->state);
    struct replay *r = &w->replay;

    if (w->id == topology.primary) {
        view->position_known = conf->sr_check_period > 0 && w->state->facts.has_positions;
        return NULL;
    }
    if (view->role != ROLE_STANDBY || why)
        return why;
    view->position_known = true;
    view->replayed_lsn = r->position;
    if (r->asked && history.count > 0) {
        view->lag_bytes = wal_lag_bytes(&history, r->position);
        view->lag_time = lag_time(w);
    } else {
        /* Until both ends have been sampled, the lag that was last published stands. */
        struct node_view last;

        cluster_published_node(w->id, &last);
        view->lag_bytes = last.lag_bytes;
        view->lag_time = last.lag_time;
    }
    /* Writes go on unseen, so against the last sample it would never seem to lag. */
    if (r->asked && topology.nodes[topology.incumbent].contact == CONTACT_BLIND)
        view->lag_time = w->link.survey.replay_age;
    if (w->state->standing != STANDING_FOLLOWER)
        r->until = 0;
    else if (r->asked && w->twin.verified && watches[topology.incumbent]->twin.verified)
        r->until = MAX(r->until, wal_replayed_until(&history, r->position));
    view->replayed_until = r->until;
    return NULL;
}
