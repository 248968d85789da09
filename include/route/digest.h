/* digest.h - inside src/route: a statement's facts joined with what its names mean in a database */
#pragma once

#include "route/effects.h"

/* The same for every client of the database. */
struct digest {
    enum route_reason reason;
    uint32_t flags; /* enum effect */
    uint32_t pins;
    uint32_t generation; /* of the relation cache */
    bool missed;
    bool surely_writes; /* and not merely for want of knowing better */
    struct table_set reads, writes;
};

/* Valid until the next call. */
const struct digest *digest_get(const struct route_client *client, const struct sql_facts *facts);
/* Appends a sentence naming what gave the digest its reason, if a name did. */
void digest_explain(const struct route_client *client, const struct sql_facts *facts,
                    struct buf *out);
/* For a while, this process takes the statement for a write. */
void digest_learn_write(const struct route_client *client, const struct sql_facts *facts);
void digest_reset(void);
