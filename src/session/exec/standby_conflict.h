/*
 * standby_conflict.h - a standby has cancelled a read, or ended a snapshot, to go on replaying
 *
 * A standby ends the whole connection if the transaction in its way is idle or has a savepoint. No
 * primary would, so the client keeps its session and only the transaction fails. From that moment
 * it is a failed deferred transaction, so nothing can run in it under another snapshot.
 */
#pragma once

#include "backend/backend.h"

struct client;
struct client_message;

struct standby_conflict {
    bool unreported; /* its transaction has failed while it was idle */
};

/* For an ERROR or a FATAL from a standby. */
bool standby_conflict_is(const struct message *m);
/* Warns, and keeps such work off standbys for a while. Call before the attempt is taken back. */
COLD void standby_conflict_note(struct client *c, const struct server *s);

/* At each ReadyForQuery of a snapshot, before the client is told of any parameter. */
void standby_conflict_save_parameters(const struct client *c, struct server *s);
/* Fails the snapshot and closes s. Returns false, with nothing done, if the client cannot go on. */
COLD bool standby_conflict_fail_snapshot(struct client *c, struct server *s);
/* While it is unreported. Returns true if the message has been answered with the error. */
COLD bool standby_conflict_report(struct client *c, const struct client_message *msg);
