/*
 * precise_timer.h - a one-shot timer for delays of a millisecond or less
 *
 * The loop's own timers can be a whole kernel tick late. This one costs a descriptor, and a system
 * call for each start.
 */
#pragma once

#include "net/loop.h"

struct precise_timer {
    struct event event;
    void (*fire)(struct precise_timer *); /* NULL unless it is open */
    bool running;
};

/* Exits if there is no descriptor for it, so call it when the process starts. */
void precise_timer_open(struct precise_timer *t, void (*fire)(struct precise_timer *));
void precise_timer_close(struct precise_timer *t); /* accepts one that is not open */
/* Starting a running one moves it. */
void precise_timer_start(struct precise_timer *t, usec_t delay);
