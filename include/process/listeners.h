/* listeners.h - the sockets that clients connect to. The supervisor opens them for all children. */
#pragma once

#include "base/error.h"

#define MAX_LISTENERS 64

MUST_CHECK bool listeners_open(struct error *err);
int listeners_count(void);
int listeners_fd(int index);
void listeners_log(void);
/* Applies the keepalive settings again, after a reload. */
void listeners_tune(void);
/* Whether a connection is waiting to be accepted. */
bool listeners_backlogged(void);

/* Refuses further connections, in every process at once, and removes the socket files. */
void listeners_stop(void);
/* Closes this process's copies. */
void listeners_close(void);
