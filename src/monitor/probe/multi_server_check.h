/* multi_server_check.h - notices one address in front of several servers */
#pragma once

#include "monitor/probe/monitored_node.h"

/* Starts a check, unless one is under way. */
void multi_server_check_run(struct monitored_node *node);
/* For a new session: the node counts as unverified until this check has ended. */
void multi_server_check_restart(struct monitored_node *node);
void multi_server_check_cancel(struct monitored_node *node);
