/* proxy_command.h - SHOW POOL_..., PGPROXY EXPLAIN and the other statements that the proxy runs
 * itself */
#pragma once

#include "base/error.h"
#include "base/table.h"

struct client;

/* Without execute, only the columns are filled in. *tag is left NULL for a command with rows. */
bool proxy_command_run(struct client *c, const char *text, size_t len, bool execute,
                       struct table *result, const char **tag, struct error *err);
/* Returns false if the command has to wait for a look-up, which this starts. */
bool proxy_command_is_ready(struct client *c, const char *text, size_t len);
