/* overrides.h - the proxy's own settings as one session sees them: PGPOOL SHOW, SET and RESET */
#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "base/table.h"
#include "wire/message.h"

/* The settings that PGPOOL SET can change. Append only: session_state_save() uses this order. */
#define OVERRIDABLE_SETTINGS(X)                                                                    \
    X(usec_t, client_idle_limit)                                                                   \
    X(bool, log_statement)                                                                         \
    X(bool, log_per_node_statement)                                                                \
    X(bool, notice_per_node_statement)                                                             \
    X(bool, log_client_messages)

struct overrides {
#define X(type, name)                                                                              \
    type name;                                                                                     \
    bool has_##name;
    OVERRIDABLE_SETTINGS(X)
#undef X
};

/* Without execute, only the result's columns are filled in. */
MUST_CHECK bool overrides_show(const struct overrides *values, const char *name, bool execute,
                               struct table *result, struct error *err);
/* A NULL value resets the setting, or with the name "all" every one. */
MUST_CHECK bool overrides_set(struct overrides *values, const char *name, const char *value,
                              struct error *err);

void overrides_save(const struct overrides *values, struct buf *out);
void overrides_load(struct overrides *values, struct reader *r);
