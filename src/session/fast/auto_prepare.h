/* auto_prepare.h - unnamed statements that run as cached ones */
#pragma once

#include "session/fast/fast_path.h"
#include "session/state/statement.h"

struct server;
/* What is known of one Parse message under one set of settings, for one user and database. */
struct auto_statement;

/* A reference to the record of the unit's statement, or NULL if it can never be cached. */
struct auto_statement *auto_prepare_find(struct client *c, const struct simple_unit *u);
void auto_prepare_unref(struct auto_statement *p);
/* What the client's Parse is to leave, if this run may use the cached statement; else NULL. */
struct statement *auto_prepare_ready(struct auto_statement *p, const struct client *c);
/* Whether an ordinary run could lead to its being cached, or is due as a control. */
bool auto_prepare_wants_trial(const struct auto_statement *p, usec_t now);
const char *auto_prepare_name(const struct auto_statement *p);
/* Returns true if it had to write a Close and a Parse, whose replies are then owed. */
bool auto_prepare_put(struct auto_statement *p, struct server *s, const struct request *parse);
/* An ordinary run is being sent. If it is the control that was due, the others need not be. */
void auto_prepare_trial_sent(struct auto_statement *p);
/* The client's ordinary run has succeeded. generation is from before it was sent. */
void auto_prepare_trial_done(struct auto_statement *p, const struct client *c, uint32_t generation,
                             usec_t began, usec_t now);
void auto_prepare_ran(struct auto_statement *p, usec_t began, usec_t now);
/* A cached run has failed, perhaps because the statement is out of date. */
void auto_prepare_failed(struct auto_statement *p, struct server *s);
