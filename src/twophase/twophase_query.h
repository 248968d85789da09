/* twophase_query.h - asks the primary for its prepared transactions, on a connection of its own */
#pragma once

#include "twophase/twophase_checkpoint.h"

void twophase_query_init(struct primary_access *access);

/*
 * Asks now, or as soon as there is a connection. for_doubt means that a reply was lost: then even a
 * server that allows no prepared transactions is asked.
 */
void twophase_query_request(bool for_doubt);
/* Call often: follows the monitor's session to a new primary, a restarted one or another login. */
void twophase_query_poll(void);
void twophase_query_stop(void);
