/*
 * termination_check.h - was an idle client's backend terminated, or did its whole server stop?
 *
 * A shutdown and pg_terminate_backend() end a connection with the same error. A client in session
 * mode outlives the first, but must end at the second. So the proxy logs in again: if the same
 * postmaster answers, the backend alone was meant.
 */
#pragma once

#include "backend/backend.h"

struct client;

struct termination_check {
    struct termination *pending; /* NULL unless a check is under way */
};

/* Before the connection is closed. Then wait for another, with PURPOSE_TERMINATION_CHECK. */
void termination_check_prepare(struct client *c, const struct server *s,
                               const struct message *fatal);
/* Closes the new connection, which is NULL if none could be had. It may end the client. */
void termination_check_done(struct client *c, struct server *s);
void termination_check_free(struct client *c);
