/* task.h - runs a call that may block (a name look-up, an fsync) on a thread of its own */
#pragma once

#include "base/util.h"

/* Embed it. work() may touch only what the task owns: no log calls, no conf. */
struct background_task {
    void (*work)(struct background_task *);
    void (*done)(struct background_task *); /* on the loop, and never from background_run() */
};

void background_start(void);
/* Each caller bounds how many tasks it has under way. */
void background_run(struct background_task *task);
/* For shutting down: waits up to the time given for one task to finish. False if none did. */
bool background_wait(int milliseconds);
