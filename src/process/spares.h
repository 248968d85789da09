/* spares.h - which children to start and which to retire. Decisions only. */
#pragma once

#include "config/config.h"
#include "shared/children.h"

#define MAX_RETIRED_AT_ONCE 8

/* How long there have been too many spares. Start from zero. */
struct surplus_clock {
    usec_t next_retirement; /* 0 while there is no surplus */
};

/* How many children dynamic mode lacks. */
int spares_wanted(const struct children *table, const struct config *config, int working_set,
                  unsigned capacity);

/* Fills victims with the children to retire now, and returns how many they are. */
int spares_to_retire(const struct children *table, const struct config *config, int working_set,
                     struct surplus_clock *clock, usec_t now, int victims[MAX_RETIRED_AT_ONCE]);
