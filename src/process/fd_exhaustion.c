/*
 * fd_exhaustion.c - telling a client that the child has no descriptor for it
 *
 * The error has to follow the client's startup packet: libpq hides one that answers its request
 * for TLS, and closing a socket that has unread bytes resets it.
 */
#include "process/fd_exhaustion.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "config/machine.h"
#include "net/loop.h"
#include "wire/startup.h"

#define RESERVE_SIZE 4
#define STARTUP_TIMEOUT SECOND
#define WARNING_INTERVAL (10 * SECOND)
#define CODE_END 8 /* a first packet starts with its length and its code */

struct refusal {
    struct event readable;
    struct timer deadline;
    admission *admit;
};

static int reserve[RESERVE_SIZE];
static int reserve_count;

void
fd_reserve_fill(void)
{
    while (reserve_count < RESERVE_SIZE && (reserve[reserve_count] = eventfd(0, EFD_CLOEXEC)) >= 0)
        reserve_count++;
}

bool
fd_reserve_release(void)
{
    if (reserve_count == 0)
        return false;
    close(reserve[--reserve_count]);
    return true;
}

/* Returns the socket. */
static int
refusal_free(struct refusal *refusal)
{
    int fd = event_get_fd(&refusal->readable);

    event_del(&refusal->readable);
    timer_stop(&refusal->deadline);
    free(refusal);
    return fd;
}

static void
send_refusal(struct refusal *refusal)
{
    static usec_t next_warning;
    int fd = refusal_free(refusal);
    struct buf out = {0};
    struct error err;

    error_set(&err, SQLSTATE_TOO_MANY_CONNECTIONS, "sorry, too many clients already");
    error_detail(&err, "pgproxy has run out of file descriptors; each child may have %d.",
                 machine()->descriptors);
    error_hint(&err, "Raise the descriptor limit or num_init_children.");
    put_error(&out, "FATAL", &err);
    send(fd, buf_head(&out), buf_len(&out), MSG_NOSIGNAL);
    buf_free(&out);
    close(fd);
    fd_reserve_fill();
    if (clock_now() >= next_warning) {
        next_warning = clock_now() + WARNING_INTERVAL;
        log_failure(LEVEL_WARNING, NULL, &err);
    }
}

static void
admit_cancel(struct refusal *refusal)
{
    struct sockaddr_storage peer = {0};
    socklen_t len = sizeof peer;
    admission *admit = refusal->admit;
    int fd = refusal_free(refusal);

    getpeername(fd, (struct sockaddr *)&peer, &len);
    admit(fd, (struct sockaddr *)&peer, len);
}

static void
on_readable(evutil_socket_t fd, short what, void *arg)
{
    uint8_t packet[STARTUP_LIMIT];
    ssize_t got = recv(fd, packet, CODE_END, MSG_PEEK);
    uint32_t code = got == CODE_END ? load_u32(packet + 4) : 0;

    (void)what;
    if (got < 0 && errno == EAGAIN)
        return;
    if (code == CANCEL_CODE) {
        admit_cancel(arg);
        return;
    }
    recv(fd, packet, sizeof packet, 0);
    if (code == TLS_CODE || code == GSS_CODE)
        send(fd, "N", 1, MSG_NOSIGNAL);
    else
        send_refusal(arg);
}

static void
on_deadline(struct timer *timer)
{
    send_refusal(CONTAINER_OF(timer, struct refusal, deadline));
}

void
fd_exhaustion_refuse(int fd, admission *admit)
{
    struct refusal *refusal = xcalloc(1, sizeof *refusal);

    refusal->admit = admit;
    event_assign(&refusal->readable, loop_base, fd, EV_READ | EV_PERSIST, on_readable, refusal);
    event_add(&refusal->readable, NULL);
    timer_start(&refusal->deadline, STARTUP_TIMEOUT, on_deadline);
}
