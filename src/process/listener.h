/* listener.h - one listening socket, for listeners.c and socket_files.c */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "base/buf.h"
#include "process/listeners.h"

struct listener {
    int fd;
    enum service service;
    bool lent; /* another generation is in charge of it */
    socklen_t len;
    union {
        struct sockaddr any;
        struct sockaddr_un local;
        struct sockaddr_storage storage;
    } address;

    /* For Unix sockets. */
    uint32_t id;         /* its place in the supervisor's array */
    uint32_t generation; /* how often it has been replaced */
    dev_t device;        /* of its file */
    ino_t inode;
};

static inline bool
listener_has_file(const struct listener *listener)
{
    return listener->address.any.sa_family == AF_UNIX;
}

/* Give its service and address first. On failure, errno has the cause. */
MUST_CHECK bool listener_open(struct listener *listener, struct error *err);
void listener_describe(const struct listener *listener, struct buf *out);
/* Applies the keepalive settings to a TCP socket again. */
void listener_tune(const struct listener *listener);
void listener_stop(struct listener *listener);

bool listener_file_is_in_place(const struct listener *listener);
/* Makes a new socket and file, in the supervisor. The other processes then take that socket. */
MUST_CHECK bool listener_replace(struct listener *listener, struct error *err);
void listener_take_replacement(struct listener *listener, int fd, uint32_t generation);

/* For an upgrade, as in listeners.h. */
void listener_yield(struct listener *listener, bool taken);
MUST_CHECK bool listener_take_back(struct listener *listener, struct error *err);
MUST_CHECK bool listener_take_over(struct listener *listener, struct error *err);

/* This process's listeners, from 0 on. NULL after the last. */
struct listener *listeners_at(int index);
/* Before forking. */
void socket_files_create(void);
