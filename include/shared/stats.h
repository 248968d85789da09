/*
 * stats.h - what each node was sent, and why
 *
 * Each child adds to a block of its own, with no lock or atomic read-modify-write; readers sum the
 * blocks. A block outlives its child, so totals never fall.
 */
#pragma once

#include "base/util.h"

#define STAT_REASONS 48 /* room for enum route_reason */

enum stat_kind {
    STAT_SELECT,
    STAT_INSERT,
    STAT_UPDATE,
    STAT_DELETE,
    STAT_DDL,
    STAT_OTHER,
    STAT_KIND_COUNT,
};

enum stat_severity {
    STAT_ERROR,
    STAT_FATAL,
    STAT_PANIC,
    STAT_SEVERITY_COUNT,
};

enum stat_event {
    STAT_RELCACHE_HIT,  /* a statement whose names were all known */
    STAT_RELCACHE_MISS, /* a statement with a name that was not */
    STAT_RELCACHE_LOOKUP,
    STAT_RELCACHE_LOOKUP_FAILURE,
    STAT_RELCACHE_EVICTION,
    STAT_PROMOTION,
    STAT_PROMOTED_RUN,
    STAT_DEMOTION,
    STAT_BATCHED_READ, /* it was sent behind another client's */
    STAT_BATCH_RERUN,
    STAT_EVENT_COUNT,
};

struct node_stats {
    uint64_t statements[STAT_KIND_COUNT];
    uint64_t errors[STAT_SEVERITY_COUNT];
    uint64_t retries; /* reads that failed here and ran again on the primary */
    uint64_t reasons[STAT_REASONS];
};

/* route_create() and route_start() call these. */
void stats_create(void);
void stats_start(int child);

/* For children. A node out of range, such as NO_NODE, is not counted. */
void stats_count(int node, enum stat_kind kind, int reason);
void stats_count_error(int node, enum stat_severity severity);
void stats_count_retry(int node);
void stats_count_event(enum stat_event event);

/* For any process: totals since the daemon started. */
void stats_read_node(int node, struct node_stats *totals);
uint64_t stats_read_event(enum stat_event event);
