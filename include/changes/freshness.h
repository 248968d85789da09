/*
 * freshness.h - what a copy of the data must have before it may answer a read
 *
 * A copy may answer only if it has every commit to the read's tables that counts for the client.
 * read_your_writes says whose commits count. These functions change nothing.
 */
#pragma once

#include "changes/write_tracker.h"

/* The time of the latest commit that a read of these tables by this client must see, or 0. */
usec_t freshness_horizon(const struct write_tracker *tracker, const struct table_set *reads);
/*
 * The horizon of a read that had this one when it arrived. Commits since then do not concern it,
 * except for DDL, which may have changed what the proxy takes its names to mean.
 */
usec_t freshness_keep_horizon(const struct write_tracker *tracker, usec_t horizon);
/* Whether the read may touch the client's own write set, which no copy can have yet. */
bool freshness_reads_own_writes(const struct write_tracker *tracker, const struct table_set *reads);
