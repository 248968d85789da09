/*
 * connect_probe.h - whether anything that speaks PostgreSQL's protocol answers at an address
 *
 * It asks for GSS encryption, reads the one-byte answer and hangs up. That needs no login, and
 * a server does not log it as an error.
 */
#pragma once

#include "cluster/cluster.h"
#include "net/loop.h"

/* A zeroed one is idle. */
struct connect_probe {
    struct node_address address;
    void *owner;
    void (*done)(struct connect_probe *,
                 int failure); /* 0 or an errno; never from connect_probe_start() */
    bool active;
    int fd, failure;
    usec_t deadline;
    struct event event;
};

/* The caller sets address, owner and done. A timeout of 0 is no limit. */
void connect_probe_start(struct connect_probe *probe, usec_t connect_timeout, usec_t timeout);
void connect_probe_cancel(struct connect_probe *probe);
