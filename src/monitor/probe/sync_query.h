/* sync_query.h - the monitor's side of shared/sync_check.h */
#pragma once

#include "monitor/probe/monitored_node.h"

/* Borrows the probes, whose logins it copies. */
void sync_query_start(const struct probes *cluster_probes);
/* Calls done as soon as no child that is stopping can still need an answer, or within a second. */
void sync_query_finish(void (*done)(void));
void sync_query_stop(void);
