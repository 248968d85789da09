/* status_file.h - the part of the topology that outlives the daemon. See doc/failover.md. */
#pragma once

#include "monitor/decide/state.h"

/* A file that cannot be used draws a warning, and is never a reason not to start. */
void status_file_load(struct topology *t);
void status_file_discard(void);
/* Writes in the background if anything has changed or the file has gone, and then calls saved(). */
void status_file_save(const struct topology *t, void (*saved)(void));
bool status_file_busy(void);
