/* dispatch.h - a client's messages, one at a time and in order */
#pragma once

#include "session/state/portal.h"
#include "wire/request.h"

struct client;

/* The message at the head of the input, with what is known of it. */
struct client_message {
    struct request r;
    const struct sql_facts *facts; /* of its text, statement or portal; NULL if it has none */
    struct name_view view;         /* of the statement that it names */
    struct portal *portal;         /* if it names one that the proxy follows */
};

/* Dispatches messages until one has to wait. Returns whether anything was done. */
bool dispatch(struct client *c);
/* Gives the client an error for the message at the head of the input. Nothing may be in flight. */
COLD void dispatch_fail(struct client *c, const struct error *err, const char *routine);
/* A Query has been answered by the proxy, or has failed there: ends its unit. */
void dispatch_end_local_query(struct client *c);
