/*
 * clusters.h - the list of clusters, which has one member
 *
 * Only the process layer, reports and database_resolve() include this. All other code is handed its
 * cluster, or reaches it from a database or a node.
 */
#pragma once

#include "cluster/cluster.h"

/* Before forking. Opens a descriptor that every process must keep open. */
void clusters_create(void);

/* The cluster of every node and database that the configuration puts in no other. */
struct cluster *clusters_default(void);
