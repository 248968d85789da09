/* workers.c - the supervisor's processes */
#include "process/workers.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/log.h"
#include "feed/feed.h"
#include "group/roster.h"
#include "ipc/ipc.h"
#include "process/listeners.h"
#include "process/spawn.h"
#include "route/route.h"
#include "session/session.h"
#include "shared/children.h"
#include "shared/registry.h"
#include "twophase/ledger.h"
#include "upgrade/links.h"
#include "upgrade/predecessor.h"
#include "upgrade/successor.h"

/* One failure is mended at once. Further ones, each soon after a start, double the wait. */
#define HEALTHY_LIFE (2 * SECOND)
#define FIRST_BACK_OFF (50 * MSEC)
#define LONGEST_BACK_OFF (5 * SECOND)

#define NO_ADDRESS (-1)

struct worker {
    pid_t pid; /* 0 while it is not running */
    usec_t started, not_before, back_off;
};

static bool
admin_is_wanted(void)
{
    return successor_allows_admin() && predecessor_allows_admin();
}

static bool
feed_is_wanted(void)
{
    return feeds_are_wanted() && successor_allows_monitor();
}

/* The processes of which there is one. The logger comes first, to hear from the rest. */
static const struct singleton {
    const char *name;
    void (*main)(void);
    enum worker_group group;
    int death_signal;
    bool (*is_wanted)(void); /* NULL for always */
    enum link_user links;
    int ipc_address; /* or NO_ADDRESS */
} singletons[] = {
    {"logger", logger_main, GROUP_LOGGING, SIGALRM, NULL, LINKS_FOR_NOBODY, NO_ADDRESS},
    {"monitor", monitor_main, GROUP_SERVING, STOP_SIGNAL, successor_allows_monitor,
     LINKS_FOR_MONITOR, IPC_MONITOR},
    {"admin", admin_main, GROUP_SERVING, STOP_SIGNAL, admin_is_wanted, LINKS_FOR_NOBODY, IPC_ADMIN},
    {"change feed", feed_main, GROUP_SERVING, STOP_SIGNAL, feed_is_wanted, LINKS_FOR_NOBODY,
     NO_ADDRESS},
    {"follower", follower_main, GROUP_SERVING, STOP_SIGNAL, successor_needs_follower,
     LINKS_FOR_FOLLOWER, NO_ADDRESS},
    {"authenticator", authenticator_main, GROUP_SERVING, STOP_SIGNAL, authenticator_is_wanted,
     LINKS_FOR_NOBODY, IPC_AUTHENTICATOR},
};

static struct worker singleton_workers[ARRAY_LEN(singletons)];
static struct worker child_workers[MAX_CHILDREN];

static void
back_off(struct worker *worker, usec_t now)
{
    if (now - worker->started >= HEALTHY_LIFE)
        worker->back_off = 0;
    worker->not_before = now + worker->back_off;
    worker->back_off = MIN(MAX(2 * worker->back_off, FIRST_BACK_OFF), LONGEST_BACK_OFF);
}

static bool
due(const struct worker *worker, usec_t now)
{
    return !worker->pid && now >= worker->not_before;
}

/* As fork(). */
static pid_t
start(struct worker *worker, const char *name, int death_signal, usec_t now)
{
    pid_t pid = spawn(name, death_signal);

    worker->started = now;
    worker->pid = MAX(pid, 0);
    if (pid < 0) {
        log_at(LEVEL_ERROR, "could not start %s: %s", name, strerror(errno));
        back_off(worker, now);
    }
    return pid;
}

/* In the new process. */
static void
close_unused_descriptors(const struct singleton *singleton)
{
    int address = singleton->ipc_address;

    links_keep(singleton->links);
    listeners_keep(false, address == IPC_ADMIN);
    if (address == NO_ADDRESS || (address == IPC_MONITOR && !group_enabled()))
        ipc_keep_none();
    else if (address == IPC_MONITOR)
        ipc_keep_for_monitor();
    else
        ipc_keep(address);
}

void
workers_start_singletons(usec_t now)
{
    for (size_t i = 0; i < ARRAY_LEN(singletons); i++) {
        const struct singleton *singleton = &singletons[i];
        struct worker *worker = &singleton_workers[i];

        if (!due(worker, now) || (singleton->is_wanted && !singleton->is_wanted()))
            continue;
        /* A child may have a client for the console before the admin process has got going. */
        if (singleton->ipc_address == IPC_ADMIN)
            ipc_announce(IPC_ADMIN);
        if (start(worker, singleton->name, singleton->death_signal, now) == 0) {
            close_unused_descriptors(singleton);
            singleton->main();
            exit(EXIT_SUCCESS);
        }
    }
}

bool
workers_start_child(int child, usec_t now)
{
    struct child_slot *slot = &children->slots[child];
    char name[NAME_SIZE];

    if (!due(&child_workers[child], now))
        return false;
    snprintf(name, sizeof name, "child %d", child);
    slot->start_time = time(NULL);
    slot->state = CHILD_STARTING;

    pid_t pid = start(&child_workers[child], name, STOP_SIGNAL, now);
    if (pid == 0) {
        links_keep(LINKS_FOR_CHILD);
        listeners_keep(true, false);
        ipc_keep(child);
        child_main(child);
        exit(EXIT_SUCCESS);
    }
    if (pid < 0)
        slot->state = CHILD_ABSENT;
    else
        slot->pid = pid;
    if (pid > 0)
        ipc_assign(child);
    return pid > 0;
}

/* Returns whether it failed. */
static bool
record_exit(struct worker *worker, const char *name, int status, usec_t now)
{
    if (WIFSIGNALED(status))
        log_at(LEVEL_LOG, "%s (pid %d) was terminated by signal %d: %s", name, worker->pid,
               WTERMSIG(status), strsignal(WTERMSIG(status)));
    else if (status != 0)
        log_at(LEVEL_LOG, "%s (pid %d) exited with status %d", name, worker->pid,
               WEXITSTATUS(status));
    else
        log_debug("%s (pid %d) has exited", name, worker->pid);
    worker->pid = 0;
    if (status != 0)
        back_off(worker, now);
    return status != 0;
}

static void
clear_slot(int child)
{
    struct child_slot *slot = &children->slots[child];

    slot->state = CHILD_ABSENT;
    slot->pid = 0;
    slot->clients = slot->servers = 0;
    slot->accepted = 0;
    slot->stalled = slot->surplus = slot->answer_due = false;
    children_move_acceptor(child, ACCEPTOR_NONE);
    ipc_reclaim(child);   /* first, so that no handover can begin after its slots are orphaned */
    route_reclaim(child); /* before its slots can be used again */
    registry_reclaim(child);
    ledger_reclaim(child);
    session_reclaim(child);
}

static bool
reap_one(pid_t pid, int status, usec_t now)
{
    for (size_t i = 0; i < ARRAY_LEN(singletons); i++)
        if (singleton_workers[i].pid == pid)
            return record_exit(&singleton_workers[i], singletons[i].name, status, now);
    for (int child = 0; child < children->count; child++) {
        char name[NAME_SIZE];

        if (child_workers[child].pid != pid)
            continue;
        snprintf(name, sizeof name, "child %d", child);
        clear_slot(child);
        return record_exit(&child_workers[child], name, status, now);
    }
    successor_note_exit(pid, status);
    return false; /* the launcher, or an orphan that has come to this process */
}

bool
workers_reap(usec_t now)
{
    bool failed = false;
    int status;

    for (int child = 0; child < children->count; child++) {
        if (children->slots[child].state == CHILD_RELAYING) {
            clear_slot(child);
            child_workers[child].pid = 0;
        }
    }
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        failed |= reap_one(pid, status, now);
    return failed;
}

/* Returns how many are running. A signal of 0 only counts. */
static int
visit_group(enum worker_group group, int signal)
{
    int count = 0;

    for (size_t i = 0; i < ARRAY_LEN(singletons) + (size_t)children->count; i++) {
        bool single = i < ARRAY_LEN(singletons);
        pid_t pid =
            single ? singleton_workers[i].pid : child_workers[i - ARRAY_LEN(singletons)].pid;

        if (!pid || group != (single ? singletons[i].group : GROUP_SERVING))
            continue;
        count++;
        if (signal)
            kill(pid, signal);
    }
    return count;
}

void
workers_signal(enum worker_group group, int signal)
{
    visit_group(group, signal);
}

bool
workers_signal_singleton(void (*main)(void), int signal)
{
    for (size_t i = 0; i < ARRAY_LEN(singletons); i++)
        if (singletons[i].main == main && singleton_workers[i].pid)
            return kill(singleton_workers[i].pid, signal) == 0;
    return false;
}

int
workers_running(enum worker_group group)
{
    return visit_group(group, 0);
}
