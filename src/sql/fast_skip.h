/* fast_skip.h - passes quickly over the rows of a long statement */
#pragma once

#include "sql/facts.h"

/*
 * Call just after a comma in plain code. Returns how far the text holds only constants, brackets
 * and short bare names; the scanner can go on from there as if nothing had come between.
 */
const uint8_t *fast_skip_rows(const uint8_t *p, const uint8_t *end, struct sql_dialect dialect);
