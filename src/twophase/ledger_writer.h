/*
 * ledger_writer.h - the sessions' and the monitor's side of ledger.h
 *
 * Several records can have one identifier, since two clients may try to prepare it at once. A
 * record that awaits a reply belongs to the child that will read it; the monitor changes only the
 * others, and only if nobody else has since it looked.
 */
#pragma once

#include "twophase/ledger.h"

/* Records on disk are listed in shared memory too, so that nobody has to read a file to see them.
 */
#define LEDGER_MAX_ON_DISK 8192

/* The numbers are in state files. */
enum record_flag {
    RECORD_WAS_PREPARED = 1 << 0, /* a server has said so */
    RECORD_COMMITTING = 1 << 1,   /* the last attempt to finish it, until that is seen to fail */
    RECORD_ROLLING_BACK = 1 << 2,
    RECORD_CHANGES_SCHEMA = 1 << 3, /* what committing it may do */
    RECORD_CHANGES_LOGINS = 1 << 4,
    RECORD_ALL_FLAGS = (1 << 5) - 1,
};

struct ledger_record {
    struct xact xact;
    uint32_t flags;
    uint32_t timeline; /* of xact.node; 0 if unknown */
    uint32_t xid;      /* 0 until the monitor has seen it on the server */
    uint32_t backend;  /* the pid that was sent its last statement */

    /* Not in state files. */
    uint64_t id;       /* rises with each record and operation */
    uint64_t version;  /* differs after any change */
    usec_t changed;    /* by clock_now(), when a session last changed it or it went missing */
    usec_t warned_age; /* its age at the last warning, or 0 */
};

static inline bool
record_awaits_reply(const struct ledger_record *r)
{
    return r->xact.state == XACT_PREPARING || r->xact.state == XACT_FINISHING;
}

void ledger_count(enum ledger_counter counter);

/* For children: one statement, from just before it is sent. The identifier is borrowed. */
struct ledger_operation {
    const char *gid;
    int cluster;                 /* its id */
    enum ledger_counter success; /* LEDGER_PREPARED, LEDGER_COMMITTED or LEDGER_ROLLED_BACK */
    uint64_t id;
    uint64_t record; /* the id of the one that it holds, or 0 */
    enum xact_state before;
};

enum ledger_outcome {
    OUTCOME_SUCCEEDED,
    OUTCOME_FAILED,  /* or was skipped */
    OUTCOME_NO_SUCH, /* the server knows no such transaction */
    OUTCOME_LOST,
};

/* Each takes an operation whose gid, cluster and success are set. */
void ledger_begin_prepare(struct ledger_operation *op, int child,
                          const struct ledger_record *record);
/* Returns the record's flags, or 0 if there is none. */
uint32_t ledger_begin_finish(struct ledger_operation *op, int child, uint32_t backend);
void ledger_end(const struct ledger_operation *op, enum ledger_outcome outcome);
/* Adds flags to every record that this backend prepared. */
void ledger_add_flags(uint32_t backend, uint32_t flags);

/* For the monitor. Appends a struct ledger_record for each, oldest first, and returns how many. */
size_t ledger_copy(struct buf *records);
/* False if there is no room. */
bool ledger_add(const struct ledger_record *record);
/* Both take a copy, and return false if the record has changed since that was made. */
bool ledger_update(const struct ledger_record *record);
bool ledger_remove(const struct ledger_record *record);
/* Removes the record of that same PREPARE, and any that was made only from the server's list. */
void ledger_remove_like(const struct xact *xact);
/* Differs after any change. */
uint64_t ledger_serial(void);
void ledger_ask_servers(void);

enum ledger_event {
    LEDGER_EVENT_IN_DOUBT = 1 << 0, /* the server should be asked */
    LEDGER_EVENT_DISK = 1 << 1,     /* a record that belongs on disk has changed */
};

/* Becomes readable when an event is raised. Raising it again wakes nobody until it is taken. */
int ledger_wakeup_fd(void);
void ledger_clear_wakeup(void);
bool ledger_take_event(enum ledger_event event);
