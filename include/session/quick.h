/*
 * quick.h - the two ways of being faster than a direct connection
 *
 * Both apply only to a simple unit: one statement, whole, with nothing behind it in the input. Both
 * fall back on the ordinary path, which runs the client's own bytes, at the first surprise.
 */
#pragma once

#include "session/client.h"

/* A Query, or "[Parse] Bind [Describe] Execute Sync" on the unnamed portal with no row limit. */
struct simple_unit {
    uint32_t len;
    const struct order *first;
    struct request bind; /* unless it is a Query */
    struct tail tail;
    const uint8_t *tail_bytes;
    bool is_query, parses; /* if neither, first->view has the statement */
    const char *text;
    size_t text_len;
};

/* quick.c */
bool quick_unit(const struct client *c, const struct order *o, struct simple_unit *u);
/* With a connection in hand and nothing sent. Returns true if it has taken the unit. */
bool quick_start(struct client *c, const struct order *o);
/* Ends the timing of a unit on the ordinary path. */
void quick_finish(struct client *c, bool clean);

/* promote.c: unnamed statements that run as cached ones */
struct promotion;
/* A reference to the record of the unit's statement, or NULL if it can never be promoted. */
struct promotion *promotion_find(struct client *c, const struct simple_unit *u);
void promotion_unref(struct promotion *p);
/* What the client's Parse is to leave, if this run may use the cached statement; else NULL. */
struct statement *promotion_ready(struct promotion *p, const struct client *c);
/* Whether an ordinary run could lead to a promotion, or is due as a control. */
bool promotion_wants_trial(const struct promotion *p, usec_t now);
const char *promotion_name(const struct promotion *p);
/* Returns true if it had to write a Close and a Parse, whose replies are then owed. */
bool promotion_place(struct promotion *p, struct server *s, const struct request *parse);
/* An ordinary run is being sent. If it is the control that was due, the others need not be. */
void promotion_trying(struct promotion *p);
/* The client's ordinary run has succeeded. generation is from before it was sent. */
void promotion_tried(struct promotion *p, const struct client *c, uint32_t generation, usec_t began,
                     usec_t now);
void promotion_ran(struct promotion *p, usec_t began, usec_t now);
/* A cached run has failed, perhaps because the statement is out of date. */
void promotion_failed(struct promotion *p, struct server *s);

/* pace.c: how quick and small each shape of read has been */
#define PACE_REPLY_LIMIT (16 * 1024)
void pace_record(const struct client *c, uint64_t shape, usec_t took, size_t reply_bytes);
/* What it is expected to take, or 0 if it may not share a connection. */
usec_t pace_cost(const struct client *c, uint64_t shape);
void pace_ban(const struct client *c, uint64_t shape);

/* batch.c and lane.c: many clients' reads on one connection */
/* Before any connection is asked for. Returns true if the unit has joined others. */
bool batch_join(struct client *c, const struct order *o, int node);
/* Gives the client's unused connection to the batch, if the unit can be part of one. */
bool batch_begin(struct client *c, const struct simple_unit *u);
/* The client no longer wants its reply. Its unit is still at the head of its input. */
void batch_leave(struct client *c);
void batch_stop(void);
