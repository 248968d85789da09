/* forward.h - one of the client's messages, on its way to the server in conversation */
#pragma once

#include "backend/pending.h"
#include "session/exec/dispatch.h"

/*
 * Writes the message, with whatever must go before it. Returns false if it has to wait or has been
 * refused, and is then called again for the same message or not at all.
 */
bool forward(struct client *c, struct client_message *msg);
/* Writes the "[Describe] Execute [Sync]" that follows a Bind. */
void forward_tail(struct client *c, const uint8_t *bytes, struct tail tail);
void forward_streamed_end(struct client *c);
/* The statement that the message's text makes, under the client's present settings. */
struct statement *forward_new_statement(struct client *c, const struct client_message *msg);
/* Whether the client may have one more named statement, of this length. */
bool forward_within_limits(struct client *c, size_t len, struct error *err);
/* Asks for a statement's types, which are needed to parse it again elsewhere. */
void forward_describe_own(struct client *c, struct name *name, struct statement *st,
                          enum fate fate);
