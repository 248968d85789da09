/* publish.h - tells the children what has been decided, through cluster/cluster_writer.h */
#pragma once

#include "monitor/probe/monitored_node.h"

struct publisher {
    struct probes *probes;
    usec_t catching_up_until;
    struct {
        usec_t rival_since, unused_since; /* as in struct node_details */
    } nodes[MAX_NODES];
};

/* Borrows the probes. Carries on if an earlier monitor died while it was catching up. */
void publish_start(struct publisher *p, struct probes *probes);
/* Call just before the node's probes start. */
void publish_start_node(struct publisher *p, int id);
/* Publishes the primary, any hold and every node, and renews their expiry. */
void publish_all(struct publisher *p);
/* Whether the monitor has just woken from a gap, and holds writes while it asks the nodes again. */
bool publish_catching_up(const struct publisher *p);
/* Logs the published lag of a standby, as log_standby_delay says. */
void publish_log_delay(struct monitored_node *node);
