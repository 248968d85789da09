/* monitor_check.h - what the supervisor does about the monitor and its findings, at every tick */
#pragma once

#include "base/clock.h"
#include "base/util.h"

/* Logs each alarm when it is raised, once a minute while it stands, and when it is over. */
void monitor_check_alarms(usec_t now);
/* Kills a monitor that has published nothing for too long, so that a new one is started. */
void monitor_check_heartbeat(usec_t now);
/* Takes changes of Patroni's members into the configuration. Returns whether conf was replaced. */
bool monitor_check_members(void);
