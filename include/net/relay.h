/*
 * relay.h - passing a TLS connection's bytes to and from another process
 *
 * TLS state cannot leave the process that made it, so the other gets one end of a socket pair. It
 * may pass that same end on, so there is never more than one hop. Each direction holds at most what
 * two streams do.
 */
#pragma once

#include "net/stream.h"

/* Who is at the other end of the TLS connection. */
enum relay_peer {
    RELAY_TO_CLIENT,
    RELAY_TO_SERVER, /* the pair stays open for a while, for the server to close first */
};

struct relay {
    LIST_ENTRY(relay) link;
    struct stream encrypted, plain;
    enum relay_peer peer;
    struct timer timer;
    bool shut;
    /* For whoever opens it, to find it again. */
    int slot;
    usec_t born;
};

/* Takes the stream and fd. The relay frees itself when the connection ends. */
struct relay *relay_open(struct stream *encrypted, int fd, enum relay_peer peer);
void relay_free(struct relay *relay);
struct relay *relay_first(void);
unsigned relay_count(void);
/* ended runs after each relay has been freed. */
void relays_on_end(void (*ended)(void));
/* After a second loop_init(), and before the first loop is freed. */
void relays_change_loop(void);
