/* sync_query.h - the monitor's side of shared/sync_check.h */
#pragma once

void sync_query_start(void);
/* Calls done as soon as no child that is stopping can still need an answer, or within a second. */
void sync_query_finish(void (*done)(void));
void sync_query_stop(void);
