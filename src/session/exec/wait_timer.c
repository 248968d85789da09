/*
 * wait_timer.c - waking the clients that have waited long for a connection
 *
 * Nearly all waits are shorter than WAIT_CHECK_PERIOD. They join one queue in the order of their
 * deadlines, so a thousand of them cost one timer.
 */
#include "session/client/client.h"

static TAILQ_HEAD(, client) queue = TAILQ_HEAD_INITIALIZER(queue);
static struct timer timer;

void
wait_timer_stop(struct client *c)
{
    if (c->wait.review_at)
        TAILQ_REMOVE(&queue, c, wait.review_link);
    c->wait.review_at = 0;
}

static void
on_due(struct timer *t)
{
    usec_t now = clock_now();
    struct client *c;

    while ((c = TAILQ_FIRST(&queue)) && c->wait.review_at <= now) {
        wait_timer_stop(c);
        client_wake_at(c, now);
    }
    if (c)
        timer_start(t, c->wait.review_at - now, on_due);
}

void
wait_timer_start(struct client *c)
{
    if (c->wait.review_at)
        return;
    c->wait.review_at = c->active_at + WAIT_CHECK_PERIOD;
    TAILQ_INSERT_TAIL(&queue, c, wait.review_link);
    if (TAILQ_FIRST(&queue) == c && !timer_running(&timer))
        timer_start(&timer, WAIT_CHECK_PERIOD, on_due);
}
