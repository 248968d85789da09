/*
 * supervisor.c - handles signals, starts and retires children, and keeps one of them accepting
 *
 * It has no event loop for its children to inherit, and no signal handlers: it sleeps in
 * sigtimedwait() and then sets right whatever it finds. It takes no lock, so nothing that another
 * process does can hold it up.
 */
#include "process/supervisor.h"

#include <stdlib.h>
#include <unistd.h>

#include "autoconf.h"
#include "config/load.h"
#include "ipc/ipc.h"
#include "process/accept.h"
#include "process/child_check.h"
#include "process/daemon.h"
#include "process/listeners.h"
#include "process/log_channel.h"
#include "process/monitor_check.h"
#include "process/notify.h"
#include "process/spares.h"
#include "process/spawn.h"
#include "process/workers.h"
#include "shared/clients.h"
#include "shared/control.h"
#include "shared/upgrade_state.h"
#include "upgrade/predecessor.h"
#include "upgrade/request.h"
#include "upgrade/successor.h"

#define TICK (100 * MSEC)
#define QUICK_TICK (5 * MSEC) /* while there are children to start */
#define MAINTENANCE_PERIOD (200 * MSEC)
#define FORKS_PER_TICK 32
#define STALL_LIMIT (300 * MSEC)
#define STOP_LIMIT (10 * SECOND)
#define FAREWELL_LIMIT SECOND /* for the final errors to clients, at the end of a smart stop */
#define FLUSH_LIMIT (2 * SECOND)

/* It only moves down this list. */
enum phase {
    PHASE_STARTING,
    PHASE_RUNNING,
    PHASE_DRAINING, /* a smart stop: waiting for transactions to end */
    PHASE_STOPPING, /* waiting for all but the logger to exit */
    PHASE_FLUSHING, /* waiting for the logger */
    PHASE_DONE,
};

static enum phase phase;
static usec_t deadline;
static int exit_status = EXIT_SUCCESS;
static sigset_t awaited;

/* The child that was ready first has become the acceptor, and may be outside the working set. */
static void
choose_acceptor_anew(void)
{
    struct placement placement = accept_placement();

    children_move_acceptor(children->acceptor, children_pick(children, &placement));
}

static void
enter(enum phase next)
{
    if (next <= phase)
        return;
    if (next >= PHASE_DRAINING && phase < PHASE_DRAINING) {
        control_begin_stop();
        successor_give_up();
        if (!successor_in_charge() && phase == PHASE_RUNNING)
            notify_stopping();
    }
    if (next == PHASE_DRAINING || next == PHASE_STOPPING)
        predecessor_stop(next == PHASE_STOPPING);
    /* Until now the listeners stay open, for cancel requests. */
    if (next >= PHASE_STOPPING && phase < PHASE_STOPPING) {
        children->acceptor = ACCEPTOR_CLOSED;
        listeners_stop();
    }
    phase = next;
    switch (phase) {
    case PHASE_RUNNING:
        choose_acceptor_anew();
        log_at(LEVEL_LOG, "pgproxy %s is ready to accept connections", PACKAGE_VERSION);
        daemon_ready();
        if (!upgrade_state->predecessor)
            notify_ready();
        break;
    case PHASE_DRAINING:
        children_signal_control();
        deadline = conf->shutdown_timeout ? clock_now() + conf->shutdown_timeout : INT64_MAX;
        break;
    case PHASE_STOPPING:
        workers_signal(GROUP_SERVING, STOP_SIGNAL);
        deadline = clock_now() + STOP_LIMIT;
        break;
    case PHASE_FLUSHING:
        successor_finish();
        if (!successor_in_charge())
            log_at(LEVEL_LOG, "pgproxy has stopped");
        log_channel_close_writer();
        deadline = clock_now() + FLUSH_LIMIT;
        break;
    default:
        break;
    }
}

static void
signal_reload(void)
{
    workers_signal(GROUP_SERVING, SIGHUP);
    workers_signal(GROUP_LOGGING, SIGHUP);
}

static void
reload(void)
{
    struct problems problems = {0};
    bool reloaded = config_reload(&problems);

    log_apply_settings();
    problems_log(&problems);
    problems_free(&problems);
    control_count_reload(!reloaded);
    if (!reloaded) {
        log_at(LEVEL_LOG, "the configuration was not reloaded: it has errors, so nothing changed");
        return;
    }
    listeners_tune();
    signal_reload();
    log_at(LEVEL_LOG, "configuration reloaded");
}

static void
finish_upgrade(int requester, bool fast)
{
    if (upgrade_state->ending != RELAYS_END_NOW)
        upgrade_state->ending = fast ? RELAYS_END_NOW : RELAYS_END_BETWEEN_TRANSACTIONS;
    children_signal_control();
    predecessor_stop(fast);
    upgrade_request_answer(&requester, true, "clients that keep old processes running are %s",
                           fast ? "being disconnected" : "disconnected as their transactions end");
}

static void
take_upgrade_request(const siginfo_t *signal)
{
    int requester;
    enum upgrade_wish wish = upgrade_request_take(signal, &requester);

    if (phase != PHASE_RUNNING || successor_exists())
        upgrade_request_answer(&requester, false, "pgproxy is %s",
                               successor_exists()      ? "already being upgraded"
                               : phase < PHASE_RUNNING ? "still starting"
                                                       : "stopping");
    else if (wish == WISH_FINISH_SMART || wish == WISH_FINISH_FAST)
        finish_upgrade(requester, wish == WISH_FINISH_FAST);
    else if (wish != WISH_UPGRADE)
        upgrade_request_answer(&requester, false, "the running pgproxy does not know that command");
    else if (predecessor_step(true) != PREDECESSOR_GONE)
        upgrade_request_answer(
            &requester, false,
            "the last upgrade is not over: process %d still has %u clients and %u server "
            "connections\nWait for their transactions to end, or run finish-upgrade.",
            upgrade_state->predecessor, upgrade_state->predecessor_clients,
            upgrade_state->predecessor_servers);
    else
        successor_launch(requester);
}

/*
 * Returns whether the signal was only for the successor. A stop is for both generations if its
 * sender knows of no other process, and otherwise for this one alone.
 */
static bool
pass_on(const siginfo_t *info, pid_t successor)
{
    int signal = info->si_signo;
    bool stops = signal == SIGTERM || signal == SIGINT || signal == SIGQUIT;
    bool passes = stops ? successor_is_unannounced() || info->si_pid == getppid()
                        : signal == SIGHUP || signal == ROTATE_SIGNAL ||
                              (signal == UPGRADE_SIGNAL && info->si_code != SI_QUEUE);

    if (passes)
        kill(successor, signal);
    return passes && !stops;
}

static void
handle_signal(const siginfo_t *info)
{
    int signal = info->si_signo;

    if (successor_in_charge() && pass_on(info, successor_in_charge()))
        return;
    if (signal == UPGRADE_SIGNAL)
        take_upgrade_request(info);
    if (phase >= PHASE_STOPPING)
        return;
    if (signal == SIGHUP) {
        reload();
    } else if (signal == ROTATE_SIGNAL) {
        workers_signal(GROUP_LOGGING, ROTATE_SIGNAL);
    } else if (signal == SIGTERM) {
        log_at(LEVEL_LOG, "smart stop: closing %u clients as their transactions end",
               client_entries_held());
        enter(PHASE_DRAINING);
    } else if (signal == SIGINT || signal == SIGQUIT) {
        log_at(LEVEL_LOG, "fast stop: disconnecting %u clients", children_total_clients());
        enter(PHASE_STOPPING);
    }
}

/* Returns whether more are wanted than were started. */
static bool
start_children(usec_t now)
{
    struct placement placement = accept_placement();
    int wanted = children->count, forks = 0;

    if (phase == PHASE_DRAINING)
        wanted = 0;
    else if (conf->process_management_mode == PROCESS_DYNAMIC)
        wanted = spares_wanted(children, conf, placement.working_set, placement.capacity);
    for (int child = 0; child == 0 || (child < children->count && forks < wanted); child++)
        if (workers_start_child(child, now) && ++forks == FORKS_PER_TICK)
            return true;
    return false;
}

static void
retire_surplus(usec_t now)
{
    static struct surplus_clock clock;
    int victims[MAX_RETIRED_AT_ONCE];

    if (conf->process_management_mode != PROCESS_DYNAMIC)
        return;

    int count =
        spares_to_retire(children, conf, accept_placement().working_set, &clock, now, victims);
    for (int i = 0; i < count; i++) {
        children->slots[victims[i]].surplus = true;
        children_wake(victims[i]);
    }
}

/* Whether a connection has waited for STALL_LIMIT with the same acceptor accepting nothing. */
static bool
acceptor_is_stuck(int acceptor, usec_t now)
{
    static struct {
        int acceptor;
        uint64_t accepted;
        usec_t since;
    } seen;
    uint64_t accepted = acceptor >= 0 ? children->slots[acceptor].accepted : 0;

    if (!listeners_backlogged()) {
        seen.since = 0;
    } else if (!seen.since || seen.acceptor != acceptor || seen.accepted != accepted) {
        seen.acceptor = acceptor;
        seen.accepted = accepted;
        seen.since = now;
    }
    return seen.since && now - seen.since >= STALL_LIMIT;
}

static void
repair_acceptor(usec_t now)
{
    struct placement placement = accept_placement();
    int acceptor = children->acceptor;
    bool stuck = acceptor_is_stuck(acceptor, now);

    if (acceptor == ACCEPTOR_CLOSED)
        return;
    if (acceptor >= 0 && children_serving(acceptor)) {
        if (!stuck)
            return;
        children->slots[acceptor].stalled = true;
        children_wake(acceptor); /* it clears the mark when it next runs */
    }
    placement.can_wait = !stuck && phase < PHASE_DRAINING;
    children_move_acceptor(acceptor, children_pick(children, &placement));
}

static void
watch_drain(usec_t now)
{
    /* The predecessor's clients need this generation's monitor. */
    unsigned old = upgrade_state->role == UPGRADE_INCOMING ? upgrade_state->predecessor_clients : 0;
    unsigned left = client_entries_held() + old;

    if (left == 0)
        deadline = MIN(deadline, now + FAREWELL_LIMIT);
    if (now < deadline && children_total_clients() + old > 0)
        return;
    if (left > 0)
        log_at(LEVEL_LOG, "shutdown_timeout has passed: disconnecting %u clients", left);
    enter(PHASE_STOPPING);
}

static void
maintain(usec_t now)
{
    static usec_t due;

    if (now < due)
        return;
    due = now + MAINTENANCE_PERIOD;
    ipc_sweep();
    pid_file_maintain();
    if (!successor_exists())
        listeners_maintain();
}

/* Returns whether to come back soon. */
static bool
follow_successor(usec_t now)
{
    enum successor_order order = successor_step(now);

    if (order == ORDER_STOP_SMART)
        enter(PHASE_DRAINING);
    else if (order == ORDER_STOP_FAST || order == ORDER_EXIT)
        enter(PHASE_STOPPING);
    return order != ORDER_NONE;
}

static void
fail_to_start(void)
{
    exit_status = EXIT_FAILURE;
    enter(PHASE_STOPPING);
}

/* Returns whether the supervisor may begin to run. */
static bool
follow_predecessor(bool started)
{
    enum predecessor_stage stage = predecessor_step(started);

    if (stage == PREDECESSOR_FAILED)
        fail_to_start();
    return started && (stage == PREDECESSOR_DRAINING || stage == PREDECESSOR_GONE);
}

/* Returns whether to come back soon. */
static bool
keep_running(usec_t now)
{
    maintain(now);
    workers_start_singletons(now);
    child_check_answers(now);
    monitor_check_heartbeat(now);
    if (successor_allows_monitor())
        monitor_check_alarms(now);
    if (monitor_check_members())
        signal_reload();

    bool more = start_children(now);
    bool started =
        phase == PHASE_RUNNING || (phase == PHASE_STARTING && !more &&
                                   children_in_state(CHILD_STARTING) == 0 && children_serving(0));

    if (follow_predecessor(started))
        enter(PHASE_RUNNING);
    if (phase == PHASE_DRAINING) {
        repair_acceptor(now);
        watch_drain(now);
        return false;
    }
    retire_surplus(now);
    repair_acceptor(now);
    return more || phase == PHASE_STARTING;
}

static void
wait_for_group(enum worker_group group, enum phase next, usec_t now)
{
    if (workers_running(group) == 0)
        enter(next);
    else if (now >= deadline)
        workers_signal(group, SIGKILL);
}

void
supervisor_hold_signals(void)
{
    const int signals[] = {SIGHUP,        SIGINT,      SIGQUIT, SIGTERM,       SIGCHLD,
                           ROTATE_SIGNAL, WAKE_SIGNAL, SIGALRM, UPGRADE_SIGNAL};

    sigemptyset(&awaited);
    for (size_t i = 0; i < ARRAY_LEN(signals); i++)
        sigaddset(&awaited, signals[i]);
    sigprocmask(SIG_SETMASK, &awaited, NULL);
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, there would be nothing to reap */
    signal(SIGPIPE, SIG_IGN);
}

int
supervisor_run(void)
{
    for (;;) {
        usec_t now = clock_now();
        bool soon = false;

        if (workers_reap(now) && phase == PHASE_STARTING &&
            (!children_serving(0) || upgrade_state->role == UPGRADE_STARTING)) {
            log_at(LEVEL_FATAL, "a process failed during start-up");
            fail_to_start();
        }
        if (phase < PHASE_STOPPING)
            soon = follow_successor(now);
        if (phase < PHASE_STOPPING)
            soon |= keep_running(now);
        if (phase == PHASE_STOPPING)
            wait_for_group(GROUP_SERVING, PHASE_FLUSHING, now);
        if (phase == PHASE_FLUSHING)
            wait_for_group(GROUP_LOGGING, PHASE_DONE, now);
        if (phase == PHASE_DONE)
            return exit_status;

        struct timespec pause = {.tv_nsec = (soon ? QUICK_TICK : TICK) * 1000};
        siginfo_t info;

        if (sigtimedwait(&awaited, &info, &pause) > 0)
            handle_signal(&info);
    }
}
