/* clock.h - time, in microseconds */
#pragma once

#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

typedef int64_t usec_t;

#define MSEC ((usec_t)1000)
#define SECOND ((usec_t)1000000)

/* Monotonic, never 0, and comparable between processes. */
static inline usec_t
clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000 + 1;
}

/* The same clock as of the kernel's last tick, a few milliseconds ago. It costs less to read. */
static inline usec_t
clock_coarse(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000 + 1;
}

/* The time of day, since 1970. It can jump, so it measures no interval. */
static inline usec_t
clock_realtime(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000;
}

/* The time of day at a moment of clock_now(). */
static inline time_t
clock_to_time(usec_t moment)
{
    return (clock_realtime() - clock_now() + moment) / SECOND;
}

/* Moves a moment that several processes share forward, and never back. */
static inline void
clock_raise(_Atomic usec_t *moment, usec_t when)
{
    usec_t seen = atomic_load(moment);

    while (seen < when && !atomic_compare_exchange_weak(moment, &seen, when))
        continue;
}

/* Rounds up, for interfaces in which 0 means something else. */
static inline int64_t
whole_units(usec_t time, usec_t unit)
{
    return (time + unit - 1) / unit;
}
