/* sql_text.h - SQL that the proxy writes, in which a client's text stays text */
#pragma once

#include "base/buf.h"

/* Appends an SQL literal that is plain ASCII whatever the bytes are. */
void put_literal(struct buf *sql, const char *text);
/* Appends one set_config() call to a SELECT, starting that if sql is empty. NULL resets. */
void put_set_config(struct buf *sql, const char *name, const char *value, bool local);
