/*
 * peer.h - connections to the admin process
 *
 * Nothing waits for a peer. Each port has at most MAX_PEERS, and a new one evicts another, first
 * one that has not logged in. So slow ones cannot keep an operator out. A peer has one reply at a
 * time.
 */
#pragma once

#include <sys/queue.h>

#include "net/socket.h"
#include "net/stream.h"

#define MAX_PEERS 64
#define PEER_INPUT_LIMIT 8192

struct peer {
    struct stream stream;
    TAILQ_ENTRY(peer) link;
    struct protocol *protocol;
    struct timer timer;
    struct deferred later;
    char host[ADDRESS_TEXT_SIZE];
    bool logged_in;
    bool busy;    /* its command is still running */
    bool closing; /* once its output has been written */
};

struct protocol {
    size_t peer_size; /* of a structure that starts with struct peer */
    /* Answers the request at the head of the input. False if there is no whole one. */
    bool (*answer)(struct peer *peer);
    void (*forget)(struct peer *peer); /* may be NULL */
    bool keeps_idle;                   /* a peer that has logged in may be idle for ever */

    TAILQ_HEAD(, peer) peers; /* least recently answered first */
    unsigned count;
};

extern struct protocol pcp_protocol, http_protocol;

/* on_input runs before any peer is answered. */
void peers_start(void (*on_input)(void));
void peers_refresh(void); /* runs it now */
void peers_listen(struct protocol *protocol, int fd);
/* Leaves new connections to another process, and calls done once those here have had their answers.
 */
void peers_finish(void (*done)(void));
/*
 * Waits for no command, but gives those that have their answers a moment to leave. pcp_stop_pgpool
 * writes once more after its answer, and dies of SIGPIPE if the connection is closed by then.
 */
void peers_stop(void (*done)(void));
/* Takes a connection that came by other means. */
struct peer *peer_adopt(struct protocol *protocol, int fd);
/* After adding to its output, or clearing busy, outside answer(). */
void peer_wake(struct peer *peer);

/* Takes clients of PgBouncer's console from the children. Call it before ipc_open(). */
void console_start(void);
/* Keeps this proxy's pauses the same as its group's. */
void group_pauses_start(void);
