/* supervisor.h - the first process: it keeps the others running until it is told to stop */
#pragma once

#include "base/util.h"

/* Blocks every signal that supervisor_run() will take, so that none is lost or fatal meanwhile. */
void supervisor_hold_signals(void);

/* Needs the listeners and shared memory. Returns the daemon's exit status. */
int supervisor_run(void);
