/* writes.h - inside src/route: what a client has written, and what its reads must wait for */
#pragma once

#include "route/digest.h"

bool writes_overlap(const struct write_set *writes, const struct table_set *reads);
/* The latest commit that a read of these tables by this client must see, or 0. */
usec_t writes_horizon(const struct route_client *client, const struct table_set *reads);
/* If the statement is one of the client's doubts and is now understood, records what it wrote. */
void writes_resolve(struct route_client *client, const struct sql_facts *facts,
                    const struct digest *digest);
