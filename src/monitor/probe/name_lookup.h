/* name_lookup.h - from a node's host name to its addresses */
#pragma once

#include "monitor/probe/monitored_node.h"

/*
 * Looks the name up now, or later if that was done just before, and from then on periodically. A
 * numeric host or a socket path may raise the node's events before this returns.
 */
void name_lookup_start(struct monitored_node *node);
void name_lookup_stop(struct monitored_node *node);
/* Whether the address in use is to be tried before the name's others. */
bool name_lookup_prefers_current(const struct monitored_node *node);
bool address_equal(const struct node_address *a, const struct node_address *b);
