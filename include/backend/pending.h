/*
 * pending.h - the replies that one server connection owes, oldest first
 *
 * Every message that is owed a reply gets an entry, whether a client or the proxy wrote it.
 */
#pragma once

#include "base/buf.h"

enum fate {
    FATE_FORWARD, /* the replies are the owner's */
    FATE_ASSIST,  /* sent on the owner's behalf: only an error is the owner's */
    FATE_HIDE,
};

struct pending {
    char kind;       /* the type of the message that was sent */
    uint8_t fate;    /* enum fate */
    uint8_t effect;  /* the state change to apply, in the owner's terms */
    uint32_t amount; /* with these three for arguments */
    void *subject, *object;
};

struct pending_queue {
    struct buf entries; /* holds no memory while empty */
};

/* An owner sends nothing more while a queue is this long. */
#define PENDING_LIMIT 8192

static inline size_t
pending_count(const struct pending_queue *q)
{
    return buf_len(&q->entries) / sizeof(struct pending);
}

/* Valid until the next push. NULL if nothing is owed. */
static inline struct pending *
pending_head(const struct pending_queue *q)
{
    return buf_len(&q->entries) ? (struct pending *)(void *)buf_head(&q->entries) : NULL;
}

/* The queue must not be empty. */
static inline struct pending *
pending_tail(const struct pending_queue *q)
{
    return pending_head(q) + pending_count(q) - 1;
}

static inline void
pending_push(struct pending_queue *q, struct pending entry)
{
    buf_append(&q->entries, &entry, sizeof entry);
}

struct pending pending_pop(struct pending_queue *q);

enum match {
    MATCH_ASYNC,     /* a notice, notification or ParameterStatus: it belongs to no entry */
    MATCH_PART,      /* the entry is owed more */
    MATCH_DONE,      /* the entry has succeeded, or got its ReadyForQuery */
    MATCH_FAILED,    /* the entry has failed, and the server drops all up to the next Sync */
    MATCH_VIOLATION, /* the two ends are out of step */
};

/* What a reply means for the oldest entry. kind is 0 if there is none. */
enum match pending_match(char kind, char reply);
