/*
 * ring.h - writes to several sockets in one system call, where the kernel offers io_uring
 *
 * Each write wakes its reader, who may then take the CPU from the writer. Made together, the writes
 * are all done before that can happen. Nothing is asynchronous: no write waits for its socket.
 */
#pragma once

#include "base/util.h"

#define RING_SIZE 32

struct transfer {
    int fd;
    const void *bytes;
    size_t len;
    long result; /* the count written, or minus the errno */
};

/*
 * After fork(). Returns 0, or the errno that leaves this process writing to one socket at a time.
 */
int ring_start(void);
/* At most RING_SIZE, none of them empty. */
void ring_send(struct transfer *transfers, unsigned count);
