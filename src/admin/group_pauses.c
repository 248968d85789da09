/* group_pauses.c - putting the group's pauses in force, and reporting how far they have drained */
#include "admin/group_pauses.h"

#include "admin/execution.h"
#include "admin/peer.h"
#include "group/pause_sync.h"
#include "net/loop.h"
#include "report/views.h"

#define POLL_PERIOD (20 * MSEC)

static struct timer timer;
static struct roster roster;

static void
report_progress(const struct pause_list *list, int64_t revision)
{
    struct pause_progress progress = {.revision = revision};
    struct buf unused = {0};
    int count = 0;

    if (pausing_known(&unused)) {
        for (const struct pause *pause = list->items; pause < list->items + MAX_PAUSES; pause++)
            if (pause->until > clock_now() && pause_blockers(pause, &operator_view, &unused) > 0)
                progress.draining[count++] = pause->serial;
        pause_sync_report(&progress);
    }
    buf_free(&unused);
}

static void
on_timer(struct timer *t)
{
    struct pause_list list;
    bool changes_wait;
    int64_t revision = pause_sync_read(&list, &changes_wait);

    if (revision >= 0) {
        pausing_replace(&list);
        /* With a change of its own on top, it may not be keeping all of that revision's pauses. */
        if (!changes_wait)
            report_progress(&list, revision);
    }
    timer_start(t, POLL_PERIOD, on_timer);
}

void
group_pauses_start(void)
{
    if (group_enabled())
        on_timer(&timer);
}

bool
group_pauses_may_begin(struct error *err)
{
    struct group_status status;

    if (!group_enabled())
        return true;
    group_status_read(&status);
    if (!status.started || group_is_connected(&status, clock_now()))
        return true;
    error_set(err, SQLSTATE_SYSTEM_ERROR, "this proxy is cut off from its group");
    error_hint(err, "Try another proxy.");
    return false;
}

void
group_pauses_note(const struct pause *pause)
{
    if (group_enabled())
        pause_sync_note(pause);
}

static bool
is_draining(const struct pause_progress *progress, const struct pause *pause)
{
    for (int i = 0; i < MAX_PAUSES && pause; i++)
        if (progress->draining[i] == pause->serial)
            return true;
    return false;
}

bool
group_pauses_settled(const struct pause *pause, struct buf *pending)
{
    struct group_status status;
    struct pause_list list;
    bool changes_wait;

    if (!group_enabled())
        return true;

    int64_t revision = pause_sync_read(&list, &changes_wait);
    group_status_read(&status);
    if (changes_wait || !group_is_connected(&status, clock_now())) {
        buf_printf(pending, "etcd");
        return false;
    }
    roster_read(&roster);
    for (int i = 0; i < MAX_PROXIES; i++) {
        const struct proxy_profile *p = &roster.proxies[i];
        bool behind = p->pauses.revision < revision;

        if (roster.alive[i] && i != status.self && (behind || is_draining(&p->pauses, pause))) {
            buf_printf(pending, "%sproxy \"%s\"", behind ? "" : "clients of ", p->name);
            return false;
        }
    }
    return true;
}

void
group_pauses_put_lost(struct buf *names)
{
    if (!group_enabled())
        return;
    roster_read(&roster);
    for (int i = 0; i < MAX_PROXIES; i++)
        if (roster.proxies[i].name[0] && !roster.alive[i])
            buf_printf(names, "%s%s", buf_len(names) > 0 ? ", " : "", roster.proxies[i].name);
}
