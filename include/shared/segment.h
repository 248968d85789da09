/* segment.h - memory that all processes share, and the lock that survives its holder's death */
#pragma once

#include <pthread.h>

#include "base/util.h"

/* Zeroed, anonymous, inherited by fork() and never freed. Pages cost nothing until touched. */
void *shared_alloc(size_t size) __attribute__((returns_nonnull));

/*
 * For short sections that make no system call. The supervisor never takes one. shared_lock()
 * returns false if the last holder died inside: the lock is held, and the data may be half written.
 */
void shared_lock_init(pthread_mutex_t *lock);
bool shared_lock(pthread_mutex_t *lock);
void shared_unlock(pthread_mutex_t *lock);
