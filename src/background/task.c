/* task.c - threads that report back to the loop through a pipe */
#include "background/task.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "net/loop.h"

static int finished[2];
static struct event readable;

bool
background_wait(int milliseconds)
{
    struct pollfd wait = {.fd = finished[0], .events = POLLIN};
    void *pointer;
    struct background_task *task;

    if (poll(&wait, 1, milliseconds) != 1 ||
        read(finished[0], &pointer, sizeof pointer) != sizeof pointer)
        return false;
    task = pointer;
    task->done(task);
    return true;
}

static void
on_readable(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    (void)arg;
    background_wait(0);
}

void
background_start(void)
{
    if (pipe2(finished, O_CLOEXEC) != 0) {
        log_at(LEVEL_FATAL, "could not create a pipe: %s", strerror(errno));
        exit(EXIT_FAILURE);
    }
    event_assign(&readable, loop_base, finished[0], EV_READ | EV_PERSIST, on_readable, NULL);
    event_add(&readable, NULL);
}

static void *
perform(void *pointer)
{
    struct background_task *task = pointer;

    task->work(task);
    while (write(finished[1], &pointer, sizeof pointer) < 0 && errno == EINTR)
        continue;
    return NULL;
}

void
background_run(struct background_task *task)
{
    sigset_t all, before;
    pthread_t thread;
    int failure;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    failure = pthread_create(&thread, NULL, perform, task);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure)
        perform(task); /* late is better than never */
    else
        pthread_detach(thread);
}
