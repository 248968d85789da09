/* loop.c - the process's one event loop */
#include "net/loop.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buf.h"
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

struct events_of_fd {
    int fd;
    struct buf events; /* pointers */
};

static int
collect_event(const struct event_base *base, const struct event *event, void *arg)
{
    struct events_of_fd *found = arg;

    (void)base;
    if (event_get_fd(event) == found->fd && event_pending(event, EV_READ | EV_WRITE, NULL))
        buf_append(&found->events, &event, sizeof(void *));
    return 0;
}

/* epoll watches the socket and not its number, so the events must be taken out first. */
void
loop_replace_fd(int fd, int replacement)
{
    struct events_of_fd found = {.fd = fd};

    event_base_foreach_event(loop_base, collect_event, &found);

    struct event *const *events = (const void *)buf_head(&found.events);
    size_t count = buf_len(&found.events) / sizeof(void *);

    for (size_t i = 0; i < count; i++)
        event_del(events[i]);
    dup3(replacement, fd, O_CLOEXEC);
    close(replacement);
    for (size_t i = 0; i < count; i++)
        event_add(events[i], NULL);
    buf_free(&found.events);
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
