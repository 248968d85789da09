/*
 * address_choice.h - whether to stay at an address that a node's name has stopped giving
 *
 * A cloud's reader endpoint gives one address at a time, and another a few seconds later. Following
 * each would close every connection to the node. But a name that has moved looks the same at first,
 * so only time tells them apart: its answer then stays as it is.
 */
#pragma once

#include "monitor/decide/state.h"

/* What the look-ups have shown, while the latest answer lacks the address in use. */
struct name_history {
    usec_t left;     /* when the first answer without that address came */
    usec_t changed;  /* when the latest that differed from its predecessor came */
    usec_t answered; /* when the latest came */
};

/* delay is standby_move_delay. Only a standby that works is ever kept where it is. */
bool address_is_kept(const struct topology *t, int node, const struct name_history *history,
                     usec_t delay);
