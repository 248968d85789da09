/* wal_sampler.h - samples WAL positions, and compares each standby's with the primary's */
#pragma once

#include "monitor/probe/monitored_node.h"

void wal_sampler_start(struct probes *probes);
void wal_sampler_stop(struct probes *probes);
/* Children may want newer positions. */
void wal_sampler_wake(struct probes *probes);

/* The node's session has read QUERY_POSITIONS. */
void wal_sampler_take(struct monitored_node *node);
void wal_sampler_forget(struct monitored_node *node);
/* Keeps the position that an earlier monitor published. */
void wal_sampler_resume(struct monitored_node *node, const struct node_view *published);

/* Call before each decision: records which standbys have caught up. */
void wal_sampler_report_progress(struct probes *probes);
/* Call after each decision: drops every sample if the topology's wal_generation has changed. */
void wal_sampler_follow_generation(struct probes *probes);
/* Fills in the position and lag of a view that has none. Returns why they are unknown, or NULL. */
const char *wal_sampler_describe(struct monitored_node *node, struct node_view *view);
