/* pausing.c - setting and lifting pauses, and keeping failover suspended while they last */
#include "admin/execution.h"

#include "cluster/cluster.h"
#include "net/loop.h"
#include "shared/children.h"

/* After a pause, the monitor gets this long to see that a restarted server is back. */
#define FAILOVER_GRACE (3 * SECOND)
#define MONITOR_POLL (2 * MSEC)

static uint32_t last_control_version;
static struct timer poll_timer;
static uint64_t ticket;
static bool monitor_behind;

static usec_t
suspension_left(void)
{
    struct pause_list list;
    usec_t now = clock_now(), end = now;

    pauses_read(&list);
    for (int i = 0; i < MAX_PAUSES; i++)
        if (list.items[i].suspends_failover)
            end = MAX(end, list.items[i].until);
    return end - now + FAILOVER_GRACE;
}

/* Sends one request at a time, each with the time that the pauses then have left. */
static void
tell_monitor(struct timer *timer)
{
    struct error err;
    enum request_outcome outcome =
        ticket ? cluster_request_outcome(operator_cluster(), ticket, &err) : REQUEST_DONE;

    if (outcome != REQUEST_PENDING) {
        struct cluster_request request = {REQUEST_SUSPEND, NO_NODE, suspension_left()};

        ticket = 0;
        if (!monitor_behind && outcome == REQUEST_DONE)
            return;
        ticket = cluster_request(operator_cluster(), &request, &err);
        monitor_behind = ticket == 0;
    }
    timer_start(timer, MONITOR_POLL, tell_monitor);
}

static void
publish(const struct pause_list *list, bool concerns_monitor)
{
    pauses_write(list);
    last_control_version = children_signal_control();
    monitor_behind |= concerns_monitor;
    tell_monitor(&poll_timer);
}

static bool
same_scope(const struct pause *a, const struct pause *b)
{
    return a->node == b->node && strcmp(a->database, b->database) == 0;
}

bool
pausing_begin(struct pause *pause, struct error *err)
{
    struct pause_list list;
    struct pause *place = NULL;
    usec_t now = clock_now();

    pauses_read(&list);
    pause->serial = (uint64_t)now;
    for (struct pause *old = list.items; old < list.items + MAX_PAUSES; old++) {
        bool same_kind =
            same_scope(old, pause) && old->suspends_failover == pause->suspends_failover;

        pause->serial = MAX(pause->serial, old->serial + 1);
        if (old->until > now ? same_kind : !place)
            place = old;
    }
    if (!place)
        return error_set(err, SQLSTATE_LIMIT_EXCEEDED, "there are already %d pauses", MAX_PAUSES);
    *place = *pause;
    publish(&list, pause->suspends_failover);
    return true;
}

static struct pause *
find(struct pause_list *list, const struct pause *pause)
{
    pauses_read(list);
    for (int i = 0; i < MAX_PAUSES; i++)
        if (list->items[i].serial == pause->serial && list->items[i].until > clock_now())
            return &list->items[i];
    return NULL;
}

bool
pausing_in_force(const struct pause *pause)
{
    struct pause_list list;

    return find(&list, pause) != NULL;
}

bool
pausing_move_end(const struct pause *pause, usec_t until)
{
    struct pause_list list;
    struct pause *found = find(&list, pause);

    if (!found)
        return false;
    found->until = until;
    publish(&list, found->suspends_failover);
    return true;
}

int
pausing_lift(const struct pause *scope)
{
    struct pause_list list;
    bool concerns_monitor = false;
    int count = 0;

    pauses_read(&list);
    for (struct pause *pause = list.items; pause < list.items + MAX_PAUSES; pause++) {
        if (pause->until <= clock_now() || (scope && !same_scope(pause, scope)))
            continue;
        pause->until = 0;
        concerns_monitor |= pause->suspends_failover;
        count++;
    }
    if (count > 0)
        publish(&list, concerns_monitor);
    return count;
}

bool
pausing_known(struct buf *pending)
{
    int child = children_control_pending(last_control_version);

    if (child >= 0)
        buf_printf(pending, "child %d", child);
    else if (ticket || monitor_behind)
        buf_printf(pending, "the monitor");
    return child < 0 && !ticket && !monitor_behind;
}
