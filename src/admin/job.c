/*
 * job.c - carrying out the commands that change something
 *
 * A job is a chain of steps, each tried again on a timer until it names the next or ends the job.
 * Every step has a deadline.
 */
#include "admin/job.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "net/loop.h"
#include "report/views.h"
#include "shared/children.h"
#include "shared/control.h"
#include "shared/registry.h"
#include "shared/slots.h"

#define FIRST_POLL MSEC
#define SLOWEST_POLL (20 * MSEC)
#define ANSWER_LIMIT (10 * SECOND) /* for another process to do its part */
#define FIRST_PROGRESS (100 * MSEC)
#define PROGRESS_PERIOD SECOND

struct job {
    struct petition petition;
    struct job_listener listener;
    struct timer timer;
    void (*step)(struct job *); /* NULL once it is over */
    usec_t poll, deadline, next_progress;

    struct pause pause; /* lifted when the job ends, unless its serial is 0 */
    uint64_t ticket;
    uint32_t reloads;
    struct activity_snapshot victim;

    struct buf result;
    struct error err; /* it has failed if there is a message */
};

static void
go_to(struct job *job, void (*step)(struct job *), usec_t limit)
{
    job->step = step;
    job->poll = FIRST_POLL;
    job->deadline = clock_now() + limit;
}

static bool
overdue(const struct job *job)
{
    return clock_now() >= job->deadline;
}

#define SUCCEED(job, ...) (buf_printf(&(job)->result, __VA_ARGS__), (job)->step = NULL)
#define FAIL(job, ...) (error_set(&(job)->err, "55000", __VA_ARGS__), (job)->step = NULL)

static void
tell(struct job *job, struct buf *text)
{
    if (job->listener.progress)
        job->listener.progress(job->listener.context, buf_text(text));
    buf_free(text);
}

static void
await_monitor(struct job *job)
{
    static const char *const outcomes[] = {
        [ACTION_ATTACH] = "attached", [ACTION_DETACH] = "detached", [ACTION_PROMOTE] = "promoted"};
    const struct petition *p = &job->petition;

    switch (cluster_request_outcome(operator_cluster(), job->ticket, &job->err)) {
    case REQUEST_PENDING:
        break;
    case REQUEST_DONE:
        SUCCEED(job, "node %d is %s", p->node,
                p->switchover ? "taking over" : outcomes[p->verb->action]);
        break;
    case REQUEST_REFUSED:
        job->step = NULL;
    }
}

static void
ask_monitor(struct job *job)
{
    const struct petition *p = &job->petition;
    struct cluster_request request = {.kind = REQUEST_ATTACH, .node = p->node};

    if (p->verb->action == ACTION_DETACH)
        request.kind = REQUEST_DETACH;
    else if (p->verb->action == ACTION_PROMOTE)
        request.kind = p->switchover ? REQUEST_SWITCHOVER : REQUEST_PROMOTE;
    job->ticket = cluster_request(operator_cluster(), &request, &job->err);
    go_to(job, job->ticket ? await_monitor : NULL, REQUEST_LIFETIME);
}

static void
confirm_pause(struct job *job)
{
    struct buf laggard = {0};

    if (pausing_known(&laggard)) {
        pause_describe(&job->pause, &job->result);
        SUCCEED(job, " is paused, for at most %g s", (double)job->petition.hold / SECOND);
        job->pause.serial = 0;
    } else if (overdue(job)) {
        FAIL(job, "the pause was called off: %s did not answer", buf_text(&laggard));
    }
    buf_free(&laggard);
}

static void
end_drain(struct job *job)
{
    unsigned pinned = pause_pinned(&job->pause);
    struct buf text = {0};

    if (pinned > 0) {
        buf_printf(&text, "idle clients that are pinned, and would not survive a restart: %u",
                   pinned);
        tell(job, &text);
    }
    if (job->pause.suspends_failover) {
        pausing_move_end(&job->pause, clock_now() + job->petition.hold);
        go_to(job, confirm_pause, ANSWER_LIMIT);
    } else {
        ask_monitor(job);
    }
}

/* Once every child knows of the pause, nothing new can start, so the activity records are final. */
static void
drain(struct job *job)
{
    struct buf who = {0}, text = {0};

    if (!pausing_in_force(&job->pause)) {
        FAIL(job, "the pause was ended by another command");
    } else if (pausing_known(&who) && pause_blockers(&job->pause, &operator_view, &who) == 0) {
        end_drain(job);
    } else if (overdue(job)) {
        FAIL(job, "gave up after %g s, and changed nothing: still waiting for %s",
             (double)job->petition.timeout / SECOND, buf_text(&who));
        error_hint(&job->err, "Raise --timeout, or end the transaction with pgproxyctl kill.");
    } else if (clock_now() >= job->next_progress) {
        job->next_progress = clock_now() + PROGRESS_PERIOD;
        buf_printf(&text, "waiting for %s", buf_text(&who));
        tell(job, &text);
    }
    buf_free(&who);
}

static void
start_drain(struct job *job, int node)
{
    const struct petition *p = &job->petition;

    job->pause = (struct pause){.node = node,
                                .until = clock_now() + p->timeout + ANSWER_LIMIT,
                                .suspends_failover = p->verb->action == ACTION_PAUSE};
    copy_text(job->pause.database, NAME_SIZE, p->database);
    job->next_progress = clock_now() + FIRST_PROGRESS;
    go_to(job, pausing_begin(&job->pause, &job->err) ? drain : NULL, p->timeout);
}

static void
resume(struct job *job)
{
    struct pause scope = {.node = job->petition.node};

    copy_text(scope.database, NAME_SIZE, job->petition.database);
    if (pausing_lift(scope.node != NO_NODE || scope.database[0] ? &scope : NULL) > 0)
        SUCCEED(job, "resumed");
    else
        FAIL(job, "there is no such pause: it was never made, or its time has run out");
}

static void
await_reload(struct job *job)
{
    bool refused;

    if (control_reloads(&refused) == job->reloads) {
        if (overdue(job))
            FAIL(job, "the supervisor did not answer");
    } else if (refused) {
        FAIL(job, "the configuration has errors, so nothing changed");
        error_hint(&job->err, "The log names them, and so does pgproxy --check.");
    } else {
        SUCCEED(job, "the configuration was reloaded");
    }
}

static void
reload(struct job *job)
{
    bool refused;

    job->reloads = control_reloads(&refused);
    control_signal(SIGHUP);
    go_to(job, await_reload, ANSWER_LIMIT);
}

static bool
slot_matches(const struct petition *p, int slot)
{
    return slot != NO_SLOT && p->server_pid && server_slot(slot)->pid == (uint32_t)p->server_pid &&
           (p->node == NO_NODE || server_slot(slot)->node == p->node);
}

static bool
is_meant(const struct petition *p, const struct activity_snapshot *seen)
{
    return (p->client_pid && seen->pid == (uint32_t)p->client_pid &&
            (p->node == NO_NODE || !p->server_pid)) ||
           slot_matches(p, seen->activity.slot) || slot_matches(p, seen->activity.kept_slot);
}

static void
await_death(struct job *job)
{
    struct activity_snapshot seen;

    if (!activity_read(job->victim.entry, &seen) ||
        seen.identity.serial != job->victim.identity.serial)
        SUCCEED(job, "client %" PRIu32 " was disconnected", job->victim.pid);
    else if (overdue(job))
        FAIL(job, "child %d did not answer", seen.child);
}

static void
kill_client(struct job *job)
{
    const struct petition *p = &job->petition;
    int pid = p->client_pid ? p->client_pid : p->server_pid, matches = 0;

    for (struct activity_snapshot seen = {.entry = -1}; activity_next(&seen);) {
        if (is_meant(p, &seen) && matches++ == 0)
            job->victim = seen;
    }
    if (matches == 0) {
        FAIL(job, "no client has the pid %d, or is using a backend that has it", pid);
    } else if (matches > 1) {
        FAIL(job, "%d clients match the pid %d", matches, pid);
        error_hint(&job->err, "Use --client-pid, or --server-pid with --node-id.");
    } else {
        activity_record_of(job->victim.entry)->terminate_serial = job->victim.identity.serial;
        children_give_order();
        go_to(job, await_death, ANSWER_LIMIT);
    }
}

static void
begin(struct job *job)
{
    const struct petition *p = &job->petition;

    switch (p->verb->action) {
    case ACTION_ATTACH:
    case ACTION_DETACH:
    case ACTION_PROMOTE:
        if (p->gracefully)
            start_drain(job, p->verb->action == ACTION_DETACH
                                 ? p->node
                                 : cluster_primary(operator_cluster()));
        else
            ask_monitor(job);
        break;
    case ACTION_PAUSE:
        start_drain(job, p->node);
        break;
    case ACTION_RESUME:
        resume(job);
        break;
    case ACTION_RELOAD:
        reload(job);
        break;
    case ACTION_KILL:
        kill_client(job);
        break;
    case ACTION_RECONNECT:
        registry_retire(p->database[0] ? p->database : NULL);
        SUCCEED(job, "server connections will be replaced as they come free");
        break;
    case ACTION_ROTATE:
        control_rotate_log();
        SUCCEED(job, "the logger was asked for a new file");
        break;
    case ACTION_STOP:
        control_signal(p->stop_signal);
        SUCCEED(job, "pgproxy is stopping");
        break;
    case ACTION_NONE:
        abort();
    }
}

static void
finish(struct job *job)
{
    bool failed = job->err.message[0] != '\0';

    if (job->pause.serial)
        pausing_move_end(&job->pause, 0);
    log_at(LEVEL_LOG, "%s%s: %s", job->petition.verb->name, failed ? " failed" : "",
           failed ? job->err.message : buf_text(&job->result));
    if (job->listener.done)
        job->listener.done(job->listener.context, failed ? NULL : buf_text(&job->result),
                           failed ? &job->err : NULL);
    buf_free(&job->result);
    free(job);
}

static void
on_timer(struct timer *t)
{
    struct job *job = CONTAINER_OF(t, struct job, timer);

    if (job->step)
        job->step(job);
    if (!job->step) {
        finish(job);
        return;
    }
    timer_start(t, job->poll, on_timer);
    job->poll = MIN(2 * job->poll, SLOWEST_POLL);
}

struct job *
job_start(const struct petition *petition, struct job_listener listener)
{
    struct job *job = xcalloc(1, sizeof *job);

    job->petition = *petition;
    job->listener = listener;
    go_to(job, begin, 0);
    timer_start(&job->timer, 0, on_timer);
    return job;
}

void
job_abandon(struct job *job)
{
    job->listener = (struct job_listener){0};
    if (job->step == drain || job->step == confirm_pause)
        FAIL(job, "the drain was called off, because whoever asked for it has gone");
}
