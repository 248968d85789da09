/* health.h - whether a node is alive */
#pragma once

#include "monitor/probe/monitored_node.h"

/* Starts a check as soon as the spacing between checks allows, and never from this call. */
void health_check_soon(struct monitored_node *node);
/* The node has answered a query, or clearly refused a login. */
void health_answered(struct monitored_node *node);
/* Its name is unknown, or a connection, login or query failed or took too long. */
void health_unreachable(struct monitored_node *node, const char *why);
/* Carries on from the counts that an earlier monitor published. */
void health_resume(struct monitored_node *node, const struct health_stats *published);
void health_stop(struct monitored_node *node);
