/* session_state.c - a session's state as a whole, and as bytes */
#include "session/state/session_state.h"

#define FORMAT_VERSION 1

void
session_state_init(struct session_state *state)
{
    names_init(&state->names);
}

void
session_state_free(struct session_state *state)
{
    portals_clear(&state->portals);
    names_free(&state->names);
    pins_free(&state->pins);
    session_settings_free(&state->settings);
}

bool
session_state_is_at_rest(const struct session_state *state)
{
    return !state->portals.first && !state->settings.changed && names_are_at_rest(&state->names);
}

void
session_state_save(const struct session_state *state, struct buf *out)
{
    put_u8(out, FORMAT_VERSION);
    session_settings_save(&state->settings, out);
    pins_save(&state->pins, out);
    overrides_save(&state->overrides, out);
    names_save(&state->names, out);
}

bool
session_state_load(struct session_state *state, struct reader *r)
{
    session_state_init(state);
    if (read_u8(r) != FORMAT_VERSION)
        return false;
    session_settings_load(&state->settings, r);
    pins_load(&state->pins, r);
    overrides_load(&state->overrides, r);
    names_load(&state->names, r);
    return !r->bad;
}
