/* conflicts.h - the reads that a standby has lately cancelled for a conflict with recovery */
#pragma once

#include "route/route.h"

bool conflicts_has(const struct route_client *client, const struct sql_facts *facts);
void conflicts_reset(void);
