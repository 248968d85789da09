/*
 * seqlock.h - a value with one writer, whose readers never wait for it
 *
 * There are two copies. The writer fills the one that is not current and then flips the counter,
 * so a writer that dies or stops half way leaves the current copy whole. A reader tries again only
 * if a write was completed while it was copying.
 */
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "base/util.h"

/* Zeroed memory is a seqlock that holds a zeroed value. */
#define SEQLOCK(type)                                                                              \
    struct {                                                                                       \
        _Atomic uint64_t writes;                                                                   \
        type copy[2];                                                                              \
    }

#define SEQLOCK_READ(lock, value)                                                                  \
    seqlock_read(&(lock)->writes, (lock)->copy, sizeof((lock)->copy[0]), value)
#define SEQLOCK_WRITE(lock, value) SEQLOCK_WRITE_PREFIX(lock, value, sizeof((lock)->copy[0]))
/* For a value that itself says how much of it is in use. */
#define SEQLOCK_WRITE_PREFIX(lock, value, len)                                                     \
    seqlock_write(&(lock)->writes, (lock)->copy, sizeof((lock)->copy[0]), value, len)

static inline void
seqlock_read(const _Atomic uint64_t *writes, const void *copies, size_t size, void *value)
{
    uint64_t seen;

    do {
        seen = atomic_load_explicit(writes, memory_order_acquire);
        memcpy(value, (const char *)copies + (seen & 1) * size, size);
        atomic_thread_fence(memory_order_acquire);
    } while (atomic_load_explicit(writes, memory_order_relaxed) != seen);
}

static inline void
seqlock_write(_Atomic uint64_t *writes, void *copies, size_t size, const void *value, size_t len)
{
    uint64_t next = atomic_load_explicit(writes, memory_order_relaxed) + 1;

    /* A reader that sees any of these bytes must also see the previous flip. */
    atomic_thread_fence(memory_order_release);
    memcpy((char *)copies + (next & 1) * size, value, len);
    atomic_store_explicit(writes, next, memory_order_release);
}
