/* fence_sampler.h - takes the samples that waiting reads need (cluster/fence.h) */
#pragma once

#include "monitor/probe/monitored_node.h"

void fence_sampler_start(struct probes *probes);
void fence_sampler_stop(struct probes *probes);
/* Children may have asked for a fence. */
void fence_sampler_wake(struct probes *probes);
/* Call after publishing: wakes the children that wait, if a standby has advanced. */
void fence_sampler_published(struct probes *probes);
