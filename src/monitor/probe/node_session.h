/* node_session.h - the monitor's own session on one node */
#pragma once

#include "monitor/probe/monitored_node.h"

/* The node accepts connections: logs in, unless that is under way or must wait. */
void node_session_connect(struct monitored_node *node);
/* Replaces the connection, even a healthy one. */
void node_session_reconnect(struct monitored_node *node);
/* After a reload. Keeps the session only if the settings would still open the same one. */
void node_session_reload(struct monitored_node *node);
/* Keeps the expiry and the details that an earlier monitor published. */
void node_session_resume(struct monitored_node *node, const struct node_view *view,
                         const struct node_details *details);
void node_session_close(struct monitored_node *node);

/* These two do nothing until the session's first round has ended. */
void node_session_ask(struct monitored_node *node, enum query query);
/* Starts a round now, unless one is under way. */
void node_session_refresh(struct monitored_node *node);
