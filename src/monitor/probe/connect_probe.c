/* connect_probe.c - a connection that only waits for the first byte of an answer */
#include "monitor/probe/connect_probe.h"

#include <errno.h>
#include <unistd.h>

static const uint8_t gss_request[] = {0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x30};

void
connect_probe_cancel(struct connect_probe *probe)
{
    if (!probe->active)
        return;
    probe->active = false;
    event_del(&probe->event);
    if (probe->fd >= 0)
        close(probe->fd);
}

static void
finish(struct connect_probe *probe, int failure)
{
    connect_probe_cancel(probe);
    probe->done(probe, failure);
}

static void
await(struct connect_probe *probe, short what, event_callback_fn callback, usec_t deadline)
{
    usec_t left = MAX(deadline - clock_now(), 0);
    struct timeval timeout = {left / SECOND, left % SECOND};

    event_assign(&probe->event, loop_base, what ? probe->fd : -1, what, callback, probe);
    event_add(&probe->event, deadline ? &timeout : NULL);
}

static void
on_answer(evutil_socket_t fd, short what, void *arg)
{
    char answer;
    ssize_t got = recv(fd, &answer, 1, 0);

    if (got < 0 && errno == EAGAIN && !(what & EV_TIMEOUT))
        await(arg, EV_READ, on_answer, ((struct connect_probe *)arg)->deadline);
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
    struct connect_probe *probe = arg;
    socklen_t len = sizeof probe->failure;

    if (!probe->failure && !(what & EV_WRITE))
        probe->failure = ETIMEDOUT;
    if (!probe->failure && getsockopt(fd, SOL_SOCKET, SO_ERROR, &probe->failure, &len) != 0)
        probe->failure = errno;
    if (!probe->failure && send(fd, gss_request, sizeof gss_request, MSG_NOSIGNAL) < 0)
        probe->failure = errno;
    if (probe->failure)
        finish(probe, probe->failure);
    else
        await(probe, EV_READ, on_answer, probe->deadline);
}

void
connect_probe_start(struct connect_probe *probe, usec_t connect_timeout, usec_t timeout)
{
    const struct sockaddr *address = (const struct sockaddr *)&probe->address.address;
    usec_t now = clock_now();

    probe->active = true;
    probe->deadline = timeout ? now + timeout : 0;
    probe->fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe->fd < 0 ||
        (connect(probe->fd, address, probe->address.len) != 0 && errno != EINPROGRESS)) {
        probe->failure = errno;
        await(probe, 0, on_connected, now);
        return;
    }
    probe->failure = 0;
    await(probe, EV_WRITE, on_connected,
          connect_timeout && (!timeout || connect_timeout < timeout) ? now + connect_timeout
                                                                     : probe->deadline);
}
