/*
 * permit.h - leave for an outgoing generation to open one server connection
 *
 * The new generation keeps the limits for both. It counts the old one's connections by its census.
 * A permit is a slot that a new child has waited for like any client, and keeps until the old child
 * has closed the permit's socket and a later census is in force, or the old generation has gone.
 */
#pragma once

#include "upgrade/packet.h"

/* In each child. */
void permits_start(void);
/* In a new child, for PACKET_PERMIT. */
void permit_take_request(struct packet *packet);
