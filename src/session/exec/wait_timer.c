/* wait_timer.c - one timer for all clients that wait in a pool */
#include "session/exec/wait_timer.h"

#include "session/client/client.h"

static TAILQ_HEAD(, client) queue = TAILQ_HEAD_INITIALIZER(queue);
static struct timer timer;

void
wait_timer_stop(struct client *c)
{
    if (c->wait.timer.due)
        TAILQ_REMOVE(&queue, c, wait.timer.link);
    c->wait.timer.due = 0;
}

static void
on_due(struct timer *t)
{
    usec_t now = clock_now();
    struct client *c;

    while ((c = TAILQ_FIRST(&queue)) && c->wait.timer.due <= now) {
        wait_timer_stop(c);
        client_wake_at(c, now);
    }
    if (c)
        timer_start(t, c->wait.timer.due - now, on_due);
}

void
wait_timer_start(struct client *c)
{
    if (c->wait.timer.due)
        return;
    c->wait.timer.due = c->active_at + ACQUIRE_CHECK_PERIOD;
    TAILQ_INSERT_TAIL(&queue, c, wait.timer.link);
    if (TAILQ_FIRST(&queue) == c && !timer_running(&timer))
        timer_start(&timer, ACQUIRE_CHECK_PERIOD, on_due);
}
