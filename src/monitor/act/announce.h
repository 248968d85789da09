/* announce.h - logs each change of the primary and of a node, once */
#pragma once

#include "monitor/probe/monitored_node.h"

/* What the log last said. */
struct announcer {
    struct probes *probes;
    bool any;
    int primary;
    enum write_hold hold;
    struct {
        enum node_status status;
        enum eligibility eligibility;
    } nodes[MAX_NODES];
};

/* Borrows the probes. Takes the topology as announced, so a restarted monitor repeats nothing. */
void announce_start(struct announcer *a, struct probes *probes);
void announce_start_node(struct announcer *a, int id);
/*
 * Call after publishing, so that a change is in force for clients once the log tells of it. A
 * change also prompts the probes that it concerns.
 */
void announce_changes(struct announcer *a);
