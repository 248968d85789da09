/* bookkeeper.h - the monitor's duties to the ledger: checkpoints, reconciling and warnings */
#pragma once

/* After background_start(). Settings are read afresh at each use, so a reload needs no call. */
void bookkeeper_start(void);
/* Writes the records that are still open. */
void bookkeeper_stop(void);
