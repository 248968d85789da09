/* primary_selection.h - which node should take the writes */
#pragma once

#include "monitor/decide/state.h"

struct primary_choice {
    int primary; /* or NO_NODE */
    enum write_hold hold;
};

struct primary_choice select_primary(const struct topology *t, usec_t now);
/* Whether the cluster has moved on from this primary's timeline. */
bool node_stale(const struct topology *t, int node);
