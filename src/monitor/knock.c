/* knock.c - a connection that only waits for the first byte of an answer */
#include "monitor/knock.h"

#include <errno.h>
#include <unistd.h>

static const uint8_t gss_request[] = {0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x30};

void
knock_cancel(struct knock *k)
{
    if (!k->active)
        return;
    k->active = false;
    event_del(&k->event);
    if (k->fd >= 0)
        close(k->fd);
}

static void
finish(struct knock *k, int failure)
{
    knock_cancel(k);
    k->done(k, failure);
}

static void
await(struct knock *k, short what, event_callback_fn callback, usec_t deadline)
{
    usec_t left = MAX(deadline - clock_now(), 0);
    struct timeval timeout = {left / SECOND, left % SECOND};

    event_assign(&k->event, loop_base, what ? k->fd : -1, what, callback, k);
    event_add(&k->event, deadline ? &timeout : NULL);
}

static void
on_answer(evutil_socket_t fd, short what, void *arg)
{
    char answer;
    ssize_t got = recv(fd, &answer, 1, 0);

    if (got < 0 && errno == EAGAIN && !(what & EV_TIMEOUT))
        await(arg, EV_READ, on_answer, ((struct knock *)arg)->deadline);
    else if (got < 0)
        finish(arg, errno == EAGAIN ? ETIMEDOUT : errno);
    else if (got == 0)
        finish(arg, ECONNRESET);
    else
        finish(arg, answer == 'N' || answer == 'G' || answer == 'E' ? 0 : EPROTO);
}

static void
on_connected(evutil_socket_t fd, short what, void *arg)
{
    struct knock *k = arg;
    socklen_t len = sizeof k->failure;

    if (!k->failure && !(what & EV_WRITE))
        k->failure = ETIMEDOUT;
    if (!k->failure && getsockopt(fd, SOL_SOCKET, SO_ERROR, &k->failure, &len) != 0)
        k->failure = errno;
    if (!k->failure && send(fd, gss_request, sizeof gss_request, MSG_NOSIGNAL) < 0)
        k->failure = errno;
    if (k->failure)
        finish(k, k->failure);
    else
        await(k, EV_READ, on_answer, k->deadline);
}

void
knock_start(struct knock *k, usec_t connect_timeout, usec_t timeout)
{
    const struct sockaddr *address = (const struct sockaddr *)&k->address.address;
    usec_t now = clock_now();

    k->active = true;
    k->deadline = timeout ? now + timeout : 0;
    k->fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (k->fd < 0 || (connect(k->fd, address, k->address.len) != 0 && errno != EINPROGRESS)) {
        k->failure = errno;
        await(k, 0, on_connected, now);
        return;
    }
    k->failure = 0;
    await(k, EV_WRITE, on_connected,
          connect_timeout && (!timeout || connect_timeout < timeout) ? now + connect_timeout
                                                                     : k->deadline);
}
