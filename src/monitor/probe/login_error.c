/*
 * login_error.c - which failures of the monitor's session show that the server is alive
 *
 * An error with an SQLSTATE normally comes from a running server. But a pooler such as PgBouncer
 * reports everything in class 08, whether it refuses the login or cannot reach its server, and
 * libpq's own errors have no code. Those two kinds are told apart by their words.
 */
#include "monitor/probe/login_error.h"

#include <string.h>

#include "base/util.h"

/* What a pooler says when it is the login that is at fault. */
static const char *const pooler_refusals[] = {
    "authentication failed",
    "auth failed",
    "no such user",
    "no such database",
    "no more connections",
    "not allowed",
    "SSL required",
    "login rejected",
    "no authentication method",
    "unsupported startup parameter",
    "database is disabled",
    "does not allow connections",
    "does not exist",
    "too many",
    "connection slots",
};

/* What libpq says when the connection broke. Its other errors are about TLS or our settings. */
static const char *const broken_connections[] = {
    "server closed the connection",
    "could not receive data",
    "could not send",
    "Connection refused",
    "Connection reset",
    "Connection timed out",
    "No route to host",
    "SSL SYSCALL",
    "closed unexpectedly",
    "unexpected eof",
};

static bool
mentions_any(const char *message, const char *const *phrases, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcasestr(message, phrases[i]))
            return true;
    return false;
}

bool
login_error_proves_life(const struct error *err, bool timed_out)
{
    if (timed_out)
        return false;
    if (starts_with(err->sqlstate, "08"))
        return mentions_any(err->message, pooler_refusals, ARRAY_LEN(pooler_refusals));
    return err->sqlstate[0] ||
           !mentions_any(err->message, broken_connections, ARRAY_LEN(broken_connections));
}
