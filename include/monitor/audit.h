/* audit.h - asks the primary for its prepared transactions, on a connection of its own */
#pragma once

#include <stdbool.h>

/* Asks now if it can, and otherwise as soon as audit_attend() finds that it can. */
void audit_request(bool for_doubt);
/* Call often: follows the monitor's session to a new primary, a restarted one or another login. */
void audit_attend(void);
void audit_stop(void);
