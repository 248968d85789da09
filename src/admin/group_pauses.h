/* group_pauses.h - keeping this proxy's pauses the same as its group's. Alone, these do nothing. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "shared/pauses.h"

/* False if it is cut off: the pause could only hold its clients until the command gave up. */
MUST_CHECK bool group_pauses_may_begin(struct error *err);
/* This proxy has begun the pause, or moved its end. */
void group_pauses_note(const struct pause *pause);
/*
 * Whether every live proxy knows of those changes, and has no client that this pause waits for. If
 * not, says who is awaited. pause may be NULL.
 */
bool group_pauses_settled(const struct pause *pause, struct buf *pending);
/* Appends the names of lost proxies, which may be serving clients with no pause. */
void group_pauses_put_lost(struct buf *names);
