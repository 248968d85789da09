/* sql_text.c - quoting for the SQL that the proxy writes */
#include "session/exec/sql_text.h"

#include "wire/message.h"

void
put_literal(struct buf *sql, const char *text)
{
    buf_append(sql, "E'", 2);
    for (const unsigned char *p = (const unsigned char *)text; *p; p++) {
        if (*p >= ' ' && *p <= '~' && *p != '\'' && *p != '\\')
            put_u8(sql, *p);
        else
            buf_printf(sql, "\\%03o", *p);
    }
    put_u8(sql, '\'');
}

void
put_set_config(struct buf *sql, const char *name, const char *value, bool local)
{
    buf_printf(sql, "%s pg_catalog.set_config(", buf_len(sql) ? "," : "SELECT");
    put_literal(sql, name);
    buf_append(sql, ", ", 2);
    if (value)
        put_literal(sql, value);
    /* Nothing comes back that the client's encoding could fail to express. */
    buf_printf(sql, "%s, %s) IS NULL", value ? "" : "NULL", local ? "true" : "false");
}
