/* segment.c - shared memory and its locks */
#include "shared/segment.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/log.h"

void *
shared_alloc(size_t size)
{
    void *memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (memory == MAP_FAILED) {
        log_at(LEVEL_FATAL, "could not map %zu bytes of shared memory: %s", size, strerror(errno));
        exit(EXIT_FAILURE);
    }
    return memory;
}

void
shared_lock_init(pthread_mutex_t *lock)
{
    pthread_mutexattr_t options;

    pthread_mutexattr_init(&options);
    pthread_mutexattr_setpshared(&options, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&options, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(lock, &options);
    pthread_mutexattr_destroy(&options);
}

bool
shared_lock(pthread_mutex_t *lock)
{
    if (pthread_mutex_lock(lock) != EOWNERDEAD)
        return true;
    pthread_mutex_consistent(lock);
    return false;
}

void
shared_unlock(pthread_mutex_t *lock)
{
    pthread_mutex_unlock(lock);
}
