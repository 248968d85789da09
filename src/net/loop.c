/* loop.c - the process's one event loop */
#include "net/loop.h"

#include <stdlib.h>

#include "base/log.h"

struct event_base *loop_base;

static bool stopping;
static struct deferred *first_deferred, **last_deferred = &first_deferred;

void
loop_init(void)
{
    struct event_config *options = event_config_new();

    if (options) {
        event_config_set_flag(options, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
        loop_base = event_base_new_with_config(options);
        event_config_free(options);
    }
    if (!loop_base) {
        log_at(LEVEL_FATAL, "could not create an event loop");
        exit(EXIT_FAILURE);
    }
}

void
loop_run(void)
{
    for (;;) {
        while (first_deferred) {
            struct deferred *d = first_deferred;

            defer_cancel(d);
            d->run(d);
        }
        if (stopping || event_base_loop(loop_base, EVLOOP_ONCE) != 0)
            break;
    }
    stopping = false;
}

void
loop_stop(void)
{
    stopping = true;
}

static void
on_timeout(evutil_socket_t fd, short what, void *arg)
{
    struct timer *t = arg;

    (void)fd;
    (void)what;
    t->fire(t);
}

void
timer_start(struct timer *t, usec_t delay, void (*fire)(struct timer *))
{
    usec_t wait = MAX(delay, 0);
    struct timeval when = {wait / SECOND, wait % SECOND};

    if (!t->fire)
        evtimer_assign(&t->event, loop_base, on_timeout, t);
    t->fire = fire;
    evtimer_add(&t->event, &when);
}

void
timer_stop(struct timer *t)
{
    if (t->fire)
        evtimer_del(&t->event);
}

bool
timer_running(const struct timer *t)
{
    return t->fire && evtimer_pending(&t->event, NULL);
}

void
defer(struct deferred *d, void (*run)(struct deferred *))
{
    d->run = run;
    if (d->link)
        return;
    d->next = NULL;
    d->link = last_deferred;
    *last_deferred = d;
    last_deferred = &d->next;
}

void
defer_cancel(struct deferred *d)
{
    if (!d->link)
        return;
    *d->link = d->next;
    if (d->next)
        d->next->link = d->link;
    else
        last_deferred = d->link;
    d->link = NULL;
}
