/*
 * login_trigger.c - databases with an event trigger ON login, from PostgreSQL 17
 *
 * The trigger can refuse a client, read its startup parameters and leave any state in its session,
 * and no query lists that state. So each client of such a database gets a connection of its own.
 * What is remembered here only spares the pooled connection that would show this again.
 */
#include "auth/keyring.h"
#include "config/config.h"
#include "session/login/login.h"

bool
login_trigger_is_known(const struct client *c)
{
    return !conf->ignore_login_triggers && keyring_has_login_trigger(c->account->database);
}

bool
login_trigger_note(const struct client *c, const struct server *s)
{
    const struct database *database = c->account->database;
    bool present = s->traits.login_trigger && !conf->ignore_login_triggers;
    struct error err;

    /* A connection that has been in the pool may be older than the trigger. */
    if ((!present && !s->dedicated) || present == keyring_has_login_trigger(database))
        return present;
    keyring_store_login_trigger(database, present);
    if (present) {
        error_set(&err, "",
                  "database \"%s\" has a login event trigger, so each of its clients gets a "
                  "connection of its own, with no pooling or balancing",
                  database->name);
        error_hint(&err, "If the trigger need not run for each client, set ignore_login_triggers.");
        log_failure(LEVEL_WARNING, NULL, &err);
    }
    return present;
}

/* Only code that runs in the new session gives its error a context. */
bool
login_trigger_refused(const struct refusal *why)
{
    return why->authenticated && why->reply.size > 0 && error_field(&why->reply, 'W')[0] &&
           !conf->ignore_login_triggers;
}
