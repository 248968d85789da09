/*
 * session_settings.h - a session's server settings, and what its client has been told of them
 *
 * The proxy does not model SET. It notes the names that a transaction has changed, and reads their
 * values back from the server afterwards, so rollbacks and savepoints need no thought here.
 */
#pragma once

#include "session/state/pins.h"

struct session_settings {
    const struct settings *startup; /* from the startup packet: what RESET returns to */
    const struct settings *current; /* all that differ from a new pooled connection's */
    /* The values of ParameterStatus: at login, and as the client knows them now. */
    const struct settings *login_parameters, *parameters;
    /* Names that have been set or reset since the last read-back, each with "set" or "reset". */
    const struct settings *changed;
    bool changes_in_doubt; /* one of those may have been rolled back */
    bool inexact;          /* the server's values may differ from current, as after SET LOCAL */
    enum isolation default_isolation; /* on a new connection */
    enum isolation isolation;         /* under current */
    struct sql_dialect dialect;       /* under parameters */
};

/* Gives it these startup parameters, and no other settings. */
void session_settings_start(struct session_settings *ss, const struct settings *startup);
/* What a server has reported for a login with them. parameters is NULL if none has. */
void session_settings_logged_in(struct session_settings *ss, const struct settings *parameters,
                                enum isolation default_isolation);
void session_settings_set_current(struct session_settings *ss, const struct settings *current);
/* The client has been sent these. */
void session_settings_set_parameters(struct session_settings *ss,
                                     const struct settings *parameters);

/* A SET or RESET has completed. A change that cannot be read back pins the session instead. */
void session_settings_note_change(struct session_settings *ss, struct pins *pins, const char *name,
                                  bool reset);
/* The name's value is now in current. NULL stands for every name. */
void session_settings_forget_change(struct session_settings *ss, const char *name);

static inline void
session_settings_distrust_changes(struct session_settings *ss)
{
    ss->changes_in_doubt = true;
}

static inline void
session_settings_make_inexact(struct session_settings *ss)
{
    ss->inexact = true;
}

/* A transaction is over, and its changes have been read back. */
static inline void
session_settings_end_transaction(struct session_settings *ss, const struct pins *pins)
{
    ss->inexact = (pins->held & PIN_OPAQUE) != 0;
    ss->changes_in_doubt = false;
}

/* A new reference to the best that is known of the settings that a Parse would meet now. */
const struct settings *session_settings_for_parse(const struct session_settings *ss);

void session_settings_save(const struct session_settings *ss, struct buf *out);
void session_settings_load(struct session_settings *ss, struct reader *r);
void session_settings_free(struct session_settings *ss);
