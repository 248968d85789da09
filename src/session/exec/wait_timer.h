/*
 * wait_timer.h - waking the clients that have waited long for a connection
 *
 * Nearly all waits are shorter than ACQUIRE_CHECK_PERIOD. They join one queue in the order of their
 * deadlines, so a thousand of them cost one timer.
 */
#pragma once

#include <sys/queue.h>

#include "base/clock.h"

struct client;

struct wait_timer {
    usec_t due; /* 0 unless it is in the queue */
    TAILQ_ENTRY(client) link;
};

/* client_on_timer() will run in ACQUIRE_CHECK_PERIOD. */
void wait_timer_start(struct client *c);
void wait_timer_stop(struct client *c); /* accepts one that is not running */
