/*
 * backend.h - stand-ins for a primary (node 0) and a standby (node 1), and for their monitor
 *
 * Left alone they answer as PostgreSQL would, judging a statement by its first words, so that the
 * fuzzer reaches deep states. A statement with "fail" in it fails, and one with "stale" in it fails
 * on the standby. A mishap puts the input's bytes in the place of any answer.
 */
#pragma once

#include "fuzz.h"

/*
 * A row that answers a client is ROW_PREFIX and that client's mark. The mark is the last byte of
 * the Query's text or of the Bind.
 */
#define ROW_PREFIX "\x7frow for "

enum mishap {
    MISHAP_ERROR,   /* the bytes are the SQLSTATE */
    MISHAP_HANG_UP, /* after the bytes */
    MISHAP_REPLACE,
    MISHAP_INSERT,
};

void backends_start(void);
/* Accepts, reads, answers and writes. Returns whether anything moved. */
bool backends_serve(void);
/* It befalls the message that comes after this many others, on whichever connection. */
void backends_plan(enum mishap mishap, unsigned after, const struct buf *bytes);
/* '0' the primary goes away, '1' the standby, 'l' the standby lags; anything else mends all. */
void backends_set_cluster(char state);
/* Closes every connection and forgets the mishaps. */
void backends_reset(void);
