/* node_login.h - as whom and to which database the monitor logs in, and when it tries again */
#pragma once

#include "monitor/probe/monitored_node.h"

/* Opens a connection to the node with the current choice of user and database. */
void node_login_open(const struct monitored_node *node, struct pq *pq,
                     const struct pq_handler *handler);
/* Whether node_login_open() would now open a connection just like this one. */
bool node_login_matches(const struct monitored_node *node, const struct pq *pq);

void node_login_succeeded(struct monitored_node *node);

enum login_retry {
    LOGIN_RETRY_NOW,   /* there is another user or database to try */
    LOGIN_RETRY_LATER, /* after login.backoff */
    LOGIN_RETRY_NEVER, /* no login is configured, and none of the guesses worked */
};

/* A running server has refused the login. Records that, and chooses the next attempt. */
enum login_retry node_login_refused(struct monitored_node *node, const struct error *err);
/*
 * Takes the rows of QUERY_LOCKS. Leaves a database that someone wants to drop or copy, and returns
 * to it afterwards. True if the choice has changed, so that the session must reconnect.
 */
bool node_login_avoid_locked_database(struct monitored_node *node, const PGresult *locked);

/* Allows the next attempt at once. */
void node_login_reset_backoff(struct monitored_node *node);
/* Goes back to the first user and database. */
void node_login_start_over(struct monitored_node *node);
/* Does not repeat a warning that an earlier monitor gave. */
void node_login_resume(struct monitored_node *node);
