/*
 * fence.h - asking the monitor for WAL positions that are newer than a read
 *
 * A *fence* is a sample of the primary's position, begun after a read's horizon. A standby that has
 * replayed up to it may serve the read. The monitor takes one at a time for all children, watches
 * the standbys pass it, and wakes the children that wait.
 */
#pragma once

#include "cluster/cluster.h"

struct fence_demand {
    usec_t horizon; /* the latest of any read that has waited */
    usec_t until;   /* no read waits beyond this */
};

/* Before forking. */
void fences_create(void);

/* For children. */
void fence_request(const struct cluster *cluster, struct fence_demand demand);
/* The child gets one WAKE_SIGNAL when a standby next advances. Look at the nodes after this call.
 */
void fence_subscribe(int child);

/* For the monitor. The next request after this call wakes it. */
struct fence_demand fence_take_demand(const struct cluster *cluster);
void fence_wake_subscribers(void);
