/* patroni.h - asks Patroni who its members are and which of them leads */
#pragma once

#include "monitor/probe/monitored_node.h"

struct patroni;

/* Borrows the probes. Nothing is asked until patroni_reload(). */
struct patroni *patroni_new(struct probes *probes);
/* At the monitor's start and after each reload, once the nodes are being probed. */
void patroni_reload(struct patroni *p);
/* With every decision: keeps the members file up to date. */
void patroni_save(const struct patroni *p);
/* Cancels every request. patroni_save() may still be called. */
void patroni_stop(struct patroni *p);
