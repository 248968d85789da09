/* error.c - a failure as a value */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

#define FORMAT_INTO(field, format)                                                                 \
    do {                                                                                           \
        va_list args;                                                                              \
        va_start(args, format);                                                                    \
        vsnprintf(field, sizeof(field), format, args);                                             \
        va_end(args);                                                                              \
    } while (0)

bool
error_set(struct error *err, const char *sqlstate, const char *format, ...)
{
    copy_text(err->sqlstate, sizeof err->sqlstate, sqlstate);
    FORMAT_INTO(err->message, format);
    err->detail[0] = err->hint[0] = '\0';
    return false;
}

void
error_detail(struct error *err, const char *format, ...)
{
    FORMAT_INTO(err->detail, format);
}

void
error_hint(struct error *err, const char *format, ...)
{
    FORMAT_INTO(err->hint, format);
}
