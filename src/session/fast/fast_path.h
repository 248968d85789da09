/*
 * fast_path.h - the two ways of being faster than a direct connection
 *
 * Both apply only to a simple unit: one statement, whole, with nothing behind it in the input. Both
 * fall back on the ordinary path, which runs the client's own bytes, at the first surprise.
 */
#pragma once

#include "session/client/client.h"

/* A Query, or "[Parse] Bind [Describe] Execute Sync" on the unnamed portal with no row limit. */
struct simple_unit {
    uint32_t len;
    const struct client_message *first;
    struct request bind; /* unless it is a Query */
    struct tail tail;
    const uint8_t *tail_bytes;
    bool is_query, parses; /* if neither, first->view has the statement */
    const char *text;
    size_t text_len;
};

/* quick.c */
bool simple_unit_read(const struct client *c, const struct client_message *o,
                      struct simple_unit *u);
/* With a connection in hand and nothing sent. Returns true if it has taken the unit. */
bool fast_path_start(struct client *c, const struct client_message *o);
/* Ends the timing of a unit on the ordinary path. */
void fast_path_finish(struct client *c, bool clean);

/* promote.c: unnamed statements that run as cached ones */
struct auto_statement;
/* A reference to the record of the unit's statement, or NULL if it can never be promoted. */
struct auto_statement *auto_prepare_find(struct client *c, const struct simple_unit *u);
void auto_prepare_unref(struct auto_statement *p);
/* What the client's Parse is to leave, if this run may use the cached statement; else NULL. */
struct statement *auto_prepare_ready(struct auto_statement *p, const struct client *c);
/* Whether an ordinary run could lead to a promotion, or is due as a control. */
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

/* pace.c: how quick and small each shape of read has been */
#define BATCHED_REPLY_LIMIT (16 * 1024)
void read_cost_record(const struct client *c, uint64_t shape, usec_t took, size_t reply_bytes);
/* What it is expected to take, or 0 if it may not share a connection. */
usec_t read_cost_of(const struct client *c, uint64_t shape);
void read_cost_ban(const struct client *c, uint64_t shape);

/* batch.c and batch.c: many clients' reads on one connection */
/* Before any connection is asked for. Returns true if the unit has joined others. */
bool batch_join(struct client *c, const struct client_message *o, int node);
/* Gives the client's unused connection to the batch, if the unit can be part of one. */
bool batch_begin(struct client *c, const struct simple_unit *u);
/* The client no longer wants its reply. Its unit is still at the head of its input. */
void batch_leave(struct client *c);
void batch_stop(void);
