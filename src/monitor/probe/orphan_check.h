/* orphan_check.h - ends orphaned intents (changes/intents.h) once their backends have gone */
#pragma once

#include "monitor/probe/monitored_node.h"

/* There may be new orphans. */
void orphan_check_wake(struct probes *probes);
void orphan_check_stop(struct probes *probes);
/* The node's session has read QUERY_BACKENDS. */
void orphan_check_take(struct monitored_node *node, const PGresult *result);
