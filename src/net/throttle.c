/* throttle.c - a queue of costly steps */
#include "net/throttle.h"

#include "net/loop.h"

#define ALLOWANCE (MSEC / 2)

static TAILQ_HEAD(, throttled_step) queue = TAILQ_HEAD_INITIALIZER(queue);
static struct deferred turn_end;
static struct timer next_turn;

static void work(struct deferred *d);

static void
on_next_turn(struct timer *t)
{
    (void)t;
    defer(&turn_end, work);
}

static void
work(struct deferred *d)
{
    usec_t until = clock_now() + ALLOWANCE;

    for (struct throttled_step *step; (step = TAILQ_FIRST(&queue)) && clock_now() < until;) {
        throttle_cancel(step);
        step->run(step);
    }
    defer_cancel(d);
    if (!TAILQ_EMPTY(&queue))
        timer_start(&next_turn, 0, on_next_turn);
}

void
throttle_run(struct throttled_step *step, void (*run)(struct throttled_step *), bool urgent)
{
    if (step->queued)
        return;
    step->run = run;
    step->queued = true;
    if (urgent)
        TAILQ_INSERT_HEAD(&queue, step, link);
    else
        TAILQ_INSERT_TAIL(&queue, step, link);
    if (!timer_running(&next_turn))
        defer(&turn_end, work);
}

void
throttle_cancel(struct throttled_step *step)
{
    if (step->queued)
        TAILQ_REMOVE(&queue, step, link);
    step->queued = false;
}
