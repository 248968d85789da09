/* precise_timer.c - a timerfd on the event loop */
#include "net/precise_timer.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/log.h"

static void
on_readable(evutil_socket_t fd, short what, void *arg)
{
    struct precise_timer *t = arg;
    uint64_t expirations;

    (void)what;
    /* Nothing to read means that it has been started again meanwhile. */
    if (read(fd, &expirations, sizeof expirations) < 0)
        return;
    t->running = false;
    t->fire(t);
}

void
precise_timer_open(struct precise_timer *t, void (*fire)(struct precise_timer *))
{
    int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);

    if (fd < 0) {
        log_at(LEVEL_FATAL, "could not create a timer descriptor: %s", strerror(errno));
        exit(EXIT_FAILURE);
    }
    *t = (struct precise_timer){.fire = fire};
    event_assign(&t->event, loop_base, fd, EV_READ | EV_PERSIST, on_readable, t);
    event_add(&t->event, NULL);
}

void
precise_timer_close(struct precise_timer *t)
{
    if (!t->fire)
        return;
    event_del(&t->event);
    close(event_get_fd(&t->event));
    *t = (struct precise_timer){0};
}

void
precise_timer_start(struct precise_timer *t, usec_t delay)
{
    usec_t wait = MAX(delay, 1); /* 0 would stop it */
    struct itimerspec when = {.it_value = {wait / SECOND, wait % SECOND * 1000}};

    t->running = timerfd_settime(event_get_fd(&t->event), 0, &when, NULL) == 0;
}
