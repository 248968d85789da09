/* patroni.h - asks Patroni who its members are and which of them leads, and records the evidence */
#pragma once

/* At the monitor's start and after each reload, once the nodes are being watched. */
void patroni_reload(void);
/* With every decision: keeps the members file up to date. */
void patroni_save(void);
void patroni_stop(void);
