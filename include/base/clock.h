/* clock.h - time, in microseconds */
#pragma once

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

/* Rounds up, for interfaces in which 0 means something else. */
static inline int64_t
whole_units(usec_t time, usec_t unit)
{
    return (time + unit - 1) / unit;
}
