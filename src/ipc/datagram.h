/* datagram.h - one message on a socket: writing it, reading it and checking its form */
#pragma once

#include "ipc/ipc.h"

struct datagram {
    struct ipc_header header;
    const uint8_t *body; /* valid until the next read */
    int fd;              /* the reader's to close, or -1 */
    const char *fault;   /* NULL if its form is right for its kind. Otherwise only fd is valid. */
};

bool datagram_write(int socket, const struct ipc_header *header, const void *body, int fd);
/* Returns false if nothing is waiting. */
bool datagram_read(int socket, struct datagram *out);
