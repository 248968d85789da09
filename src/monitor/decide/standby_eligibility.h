/* standby_eligibility.h - whether a node may serve reads, and if not, why */
#pragma once

#include "monitor/decide/state.h"

/* The eligibility that a node other than the primary would have if it were up. */
enum eligibility standby_eligibility(const struct topology *t, int node, usec_t now);
/* Whether the node contradicts the choice of primary, so that an operator must step in. */
bool eligibility_is_conflict(enum eligibility eligibility);
/* Completes "node 1 ...". */
const char *eligibility_text(enum eligibility eligibility);
