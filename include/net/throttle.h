/*
 * throttle.h - costly steps of logins, spread over the turns of the loop
 *
 * Steps run one after another until a turn's allowance of half a millisecond is spent. The rest
 * wait until all ready sockets have been served, so a flood of logins delays no query by more than
 * that and one step.
 */
#pragma once

#include <sys/queue.h>

#include "base/util.h"

/* Start from zero. */
struct throttled_step {
    TAILQ_ENTRY(throttled_step) link;
    void (*run)(struct throttled_step *);
    bool queued;
};

/* An urgent step goes first: it continues one that has just run, or queries are waiting for it. */
void throttle_run(struct throttled_step *step, void (*run)(struct throttled_step *), bool urgent);
void throttle_cancel(struct throttled_step *step);
