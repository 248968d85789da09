/* announce.h - logs each change of the primary and of a node, once */
#pragma once

#include "monitor/probe/monitored_node.h"

/* What the log last said. */
struct announcer {
    struct probes *probes;
    bool any;
    int primary;
    enum write_hold hold;
    enum eligibility nodes[MAX_NODES];
};

/* Borrows the probes. Takes the topology as announced, so a restarted monitor repeats nothing. */
void announce_start(struct announcer *a, struct probes *probes);
void announce_start_node(struct announcer *a, int id);
/*
 * Call after deciding and before publishing, since it compares with what is published. A change
 * also prompts the probes that it concerns.
 */
void announce_changes(struct announcer *a);
