/*
 * sync_check.h - asking the monitor whether a cancel could release a commit
 *
 * A commit that waits for a synchronous standby is hidden from other sessions. A cancel ends that
 * wait and shows the commit, though a failover can still lose it. It is no use to look whether the
 * backend is waiting: it may begin to at any moment, and a cancel that arrives during the commit
 * stays pending until the wait. So the question is whether the backend could come to wait at all.
 *
 * synchronous_standby_names changes at a reload, and Patroni changes it as standbys come and go.
 * So an answer counts only if the monitor's query began after the child asked.
 */
#pragma once

#include "base/util.h"

enum sync_answer {
    SYNC_PENDING,
    SYNC_UNKNOWN, /* the monitor has no session on the node, or its query failed */
    SYNC_OFF,     /* no commit waits there: it is a standby, or names no synchronous one */
    SYNC_ON,
};

/* Before forking. */
void sync_check_create(void);

/* For children. Tickets count up for each node. */
uint64_t sync_check_ask(int node);
enum sync_answer sync_check_answer(int node, uint64_t ticket);
/* After SYNC_ON: whether this backend had a transaction id. It errs only towards true. */
bool sync_check_has_written(int node, uint32_t pid);

/* For the monitor. */
int sync_check_wakeup_fd(void);
void sync_check_clear_wakeup(void);
/* The newest ticket, or 0 if all have been answered. */
uint64_t sync_check_unanswered(int node);
/* Answers every ticket up to this one. writers are the backends that have a transaction id. */
void sync_check_publish(int node, uint64_t ticket, enum sync_answer answer, const uint32_t *writers,
                        size_t count);
