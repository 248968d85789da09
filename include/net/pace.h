/*
 * pace.h - costly steps of logins, spread over the turns of the loop
 *
 * Steps run one after another until a turn's allowance of half a millisecond is spent. The rest
 * wait until all ready sockets have been served, so a flood of logins delays no query by more than
 * that and one step.
 */
#pragma once

#include <sys/queue.h>

#include "base/util.h"

/* Start from zero. */
struct paced {
    TAILQ_ENTRY(paced) link;
    void (*run)(struct paced *);
    bool queued;
};

/* An urgent step goes first: it continues one that has just run, or queries are waiting for it. */
void pace(struct paced *step, void (*run)(struct paced *), bool urgent);
void pace_cancel(struct paced *step);
