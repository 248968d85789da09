/*
 * knock.h - whether anything that speaks PostgreSQL's protocol answers at an address
 *
 * It asks for GSS encryption, reads the one-byte answer and hangs up. That needs no login, and
 * a server does not log it as an error.
 */
#pragma once

#include "cluster/cluster.h"
#include "net/loop.h"

/* A zeroed one is idle. */
struct knock {
    struct node_address address;
    void *owner;
    void (*done)(struct knock *, int failure); /* 0 or an errno; never from knock_start() */
    bool active;
    int fd, failure;
    usec_t deadline;
    struct event event;
};

/* Set the first three fields first. A timeout of 0 is no limit. */
void knock_start(struct knock *k, usec_t connect_timeout, usec_t timeout);
void knock_cancel(struct knock *k);
