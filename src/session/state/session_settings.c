/* session_settings.c - a session's server settings, and what follows from them */
#include "session/state/session_settings.h"

#include <strings.h>

#include "wire/message.h"

void
session_settings_start(struct session_settings *ss, const struct settings *startup)
{
    settings_assign(&ss->startup, startup);
    session_settings_set_current(ss, startup);
}

void
session_settings_logged_in(struct session_settings *ss, const struct settings *parameters,
                           enum isolation default_isolation)
{
    settings_assign(&ss->login_parameters, parameters);
    ss->default_isolation = default_isolation;
    session_settings_set_current(ss, ss->current);
}

void
session_settings_set_current(struct session_settings *ss, const struct settings *current)
{
    const char *isolation = settings_get(current, "default_transaction_isolation");

    ss->isolation = isolation ? isolation_named(isolation) : ss->default_isolation;
    settings_assign(&ss->current, current);
}

void
session_settings_set_parameters(struct session_settings *ss, const struct settings *parameters)
{
    const char *conforming = settings_get(parameters, "standard_conforming_strings");
    const char *encoding = settings_get(parameters, "client_encoding");

    ss->dialect.backslash_escapes = conforming && strcmp(conforming, "off") == 0;
    ss->dialect.encoding = encoding ? sql_encoding(encoding) : 0;
    settings_assign(&ss->parameters, parameters);
}

void
session_settings_note_change(struct session_settings *ss, struct pins *pins, const char *name,
                             bool reset)
{
    bool per_transaction =
        strncasecmp(name, "transaction_", 12) == 0 && strcasecmp(name, "transaction_timeout") != 0;

    if (strcasecmp(name, "seed") == 0)
        pins_add(pins, PIN_LASTING);
    else if (settings_size(ss->changed) > SETTINGS_LIMIT)
        pins_add(pins, PIN_OPAQUE);
    else if (!per_transaction)
        settings_change(&ss->changed, name, reset ? "reset" : "set");
    /* SET SESSION AUTHORIZATION also resets the role. */
    if (strcasecmp(name, "session_authorization") == 0)
        settings_change(&ss->changed, "role", "set");
}

void
session_settings_forget_change(struct session_settings *ss, const char *name)
{
    if (name)
        settings_change(&ss->changed, name, NULL);
    else
        settings_assign(&ss->changed, NULL);
}

const struct settings *
session_settings_for_parse(const struct session_settings *ss)
{
    /* The server reports these as they change, so they are known even in mid-transaction. */
    static const char *const reported[] = {"client_encoding", "datestyle", "intervalstyle",
                                           "standard_conforming_strings", "timezone"};
    const struct settings *known = settings_ref(settings_for_parsing(ss->current));

    for (size_t i = 0; ss->inexact && i < ARRAY_LEN(reported); i++)
        settings_change(&known, reported[i], settings_get(ss->parameters, reported[i]));
    return known;
}

void
session_settings_save(const struct session_settings *ss, struct buf *out)
{
    settings_save(ss->startup, out);
    settings_save(ss->current, out);
    settings_save(ss->login_parameters, out);
    settings_save(ss->parameters, out);
    put_u8(out, (uint8_t)ss->default_isolation);
    put_u8(out, ss->inexact);
}

void
session_settings_load(struct session_settings *ss, struct reader *r)
{
    ss->startup = settings_load(r);
    ss->current = settings_load(r);
    ss->login_parameters = settings_load(r);
    ss->parameters = settings_load(r);

    uint8_t isolation = read_u8(r);
    ss->default_isolation = isolation <= ISOLATION_SERIALIZABLE ? isolation : ISOLATION_UNKNOWN;
    ss->inexact = read_u8(r);
    /* The rest follows from those. */
    session_settings_set_current(ss, ss->current);
    session_settings_set_parameters(ss, ss->parameters);
}

void
session_settings_free(struct session_settings *ss)
{
    const struct settings *sets[] = {ss->startup, ss->current, ss->login_parameters, ss->parameters,
                                     ss->changed};

    for (size_t i = 0; i < ARRAY_LEN(sets); i++)
        settings_unref(sets[i]);
    *ss = (struct session_settings){0};
}
