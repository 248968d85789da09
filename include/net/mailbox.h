/*
 * mailbox.h - letters between children, each with at most one descriptor
 *
 * A mailbox is a datagram socket that only its child holds, so letters and descriptors in flight
 * vanish with it. Letters from any other user are dropped. Delivery is not promised: a full or
 * missing mailbox fails the send, and the sender tries again or does without.
 */
#pragma once

#include "base/util.h"

#define LETTER_LIMIT (128 * 1024)

enum letter_kind {
    LETTER_WAKE,   /* look at the shared tables again */
    LETTER_SERVER, /* an idle server connection */
    LETTER_CANCEL, /* a cancel request's socket, for the child that has its client */
    LETTER_KIND_COUNT,
};

/* Owns fd, which is -1 if there was none or it could not be received. */
typedef void letter_reader(const uint8_t *bytes, size_t len, int fd);

/* Before forking. */
void mailbox_create(void);
void mailbox_open(int child);
void mailbox_close(void); /* reads what is left first */
void mailbox_on(enum letter_kind kind, letter_reader *reader);
/* The caller keeps its copy of fd. */
bool mailbox_send(int child, enum letter_kind kind, const void *bytes, size_t len, int fd);
