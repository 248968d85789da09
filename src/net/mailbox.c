/* mailbox.c - letters between children */
#include "net/mailbox.h"

#include <errno.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "net/loop.h"

#define LETTERS_PER_TURN 32

union control {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(sizeof(int))];
};

/* Unguessable, one for each child, so that nobody can take a name before its child does. */
static uint64_t tokens[MAX_CHILDREN];
static int own_socket = -1;
static struct event arrival;
static letter_reader *readers[LETTER_KIND_COUNT];

void
mailbox_create(void)
{
    if (RAND_bytes((unsigned char *)tokens, sizeof tokens) != 1)
        abort();
}

static socklen_t
address_of(int child, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};

    int len = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "pgproxy.%016llx",
                       (unsigned long long)tokens[child]);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)len);
}

/* Returns whether the sender is of our own user. */
static bool
read_control(struct msghdr *header, int *fd)
{
    bool trusted = false;

    for (struct cmsghdr *c = CMSG_FIRSTHDR(header); c; c = CMSG_NXTHDR(header, c)) {
        if (c->cmsg_type == SCM_CREDENTIALS) {
            struct ucred sender;

            memcpy(&sender, CMSG_DATA(c), sizeof sender);
            trusted = sender.uid == getuid();
        } else if (c->cmsg_type == SCM_RIGHTS) {
            for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= c->cmsg_len; at += sizeof(int)) {
                if (*fd >= 0)
                    close(*fd);
                memcpy(fd, CMSG_DATA(c) + at, sizeof(int));
            }
        }
    }
    return trusted;
}

static bool
receive(void)
{
    static uint8_t letter[1 + LETTER_LIMIT];
    union control control;
    struct iovec part = {letter, sizeof letter};
    struct msghdr header = {.msg_iov = &part,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    ssize_t len = recvmsg(own_socket, &header, MSG_CMSG_CLOEXEC);
    int fd = -1;

    if (len < 0)
        return false;
    if (read_control(&header, &fd) && len > 0 && letter[0] < LETTER_KIND_COUNT &&
        readers[letter[0]])
        readers[letter[0]](letter + 1, (size_t)len - 1, fd);
    else if (fd >= 0)
        close(fd);
    return true;
}

static void
on_arrival(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    (void)arg;
    for (int i = 0; i < LETTERS_PER_TURN && receive(); i++)
        continue;
}

void
mailbox_open(int child)
{
    struct sockaddr_un address;
    socklen_t len = address_of(child, &address);
    int on = 1;

    own_socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (own_socket < 0 || setsockopt(own_socket, SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0 ||
        bind(own_socket, (struct sockaddr *)&address, len) != 0) {
        log_at(LEVEL_FATAL, "could not open the mailbox of child %d: %s", child, strerror(errno));
        exit(EXIT_FAILURE);
    }
    event_assign(&arrival, loop_base, own_socket, EV_READ | EV_PERSIST, on_arrival, NULL);
    event_add(&arrival, NULL);
}

void
mailbox_close(void)
{
    if (own_socket < 0)
        return;
    shutdown(own_socket, SHUT_RD);
    on_arrival(own_socket, EV_READ, NULL);
    event_del(&arrival);
}

void
mailbox_on(enum letter_kind kind, letter_reader *reader)
{
    readers[kind] = reader;
}

bool
mailbox_send(int child, enum letter_kind kind, const void *bytes, size_t len, int fd)
{
    uint8_t tag = (uint8_t)kind;
    struct iovec parts[] = {{&tag, 1}, {(void *)bytes, len}};
    struct sockaddr_un address;
    union control control = {0};
    struct msghdr header = {.msg_name = &address,
                            .msg_namelen = address_of(child, &address),
                            .msg_iov = parts,
                            .msg_iovlen = ARRAY_LEN(parts)};

    if (fd >= 0) {
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(sizeof fd);
        control.aligned.cmsg_level = SOL_SOCKET;
        control.aligned.cmsg_type = SCM_RIGHTS;
        control.aligned.cmsg_len = CMSG_LEN(sizeof fd);
        memcpy(CMSG_DATA(&control.aligned), &fd, sizeof fd);
    }
    return len <= LETTER_LIMIT && sendmsg(own_socket, &header, MSG_NOSIGNAL) >= 0;
}
