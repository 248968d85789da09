/* loop.h - the process's one event loop, and timers on it */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>

#include "base/clock.h"
#include "base/util.h"

extern struct event_base *loop_base;

/* Call after fork(), once. */
void loop_init(void);
/* Runs until loop_stop(). */
void loop_run(void);
void loop_stop(void);

/* Puts another socket at fd's number, and moves the loop's events to it. Closes replacement. */
void loop_replace_fd(int fd, int replacement);

/* A one-shot timer. A zeroed one is stopped; starting a running one moves it. */
struct timer {
    struct event event;
    void (*fire)(struct timer *);
};

void timer_start(struct timer *t, usec_t delay, void (*fire)(struct timer *));
void timer_stop(struct timer *t);
bool timer_running(const struct timer *t);

/*
 * Work for the end of this turn of the loop, once every ready socket has been read. Deferring
 * twice runs it once. It is how one layer calls another without re-entering it.
 */
struct deferred {
    struct deferred *next, **link;
    void (*run)(struct deferred *);
};

void defer(struct deferred *d, void (*run)(struct deferred *));
void defer_cancel(struct deferred *d);
