/* probes.h - starts, stops and prompts the probes of one cluster */
#pragma once

#include "monitor/probe/monitored_node.h"

/* Borrows all three. No node is probed yet. */
void probes_init(struct probes *probes, struct cluster *cluster, struct topology *topology,
                 const struct probe_reports *reports);

/* What an earlier monitor published of the node stays in force until there is something newer. */
void probes_start_node(struct probes *probes, int id);
/* Applies new settings to a node that is being probed. */
void probes_reload_node(struct probes *probes, int id);
/* Accepts a node that is not being probed. */
void probes_stop_node(struct probes *probes, int id);

/* Follows up the failed connections and the logins that children have reported. */
void probes_take_child_reports(struct probes *probes);
/* Asks every node for its facts, and looks its name up, now. */
void probes_refresh_all(struct probes *probes);
/* Reads pg_stat_replication again, if there is a primary. */
void probes_refresh_senders(struct probes *probes);
