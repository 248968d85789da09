/* literals.h - completes a shape's facts with what only the text can tell */
#pragma once

#include "sql/facts.h"

/* Takes over the reference to the shape's facts, and returns one to the text's. */
const struct sql_facts *literals_apply(const struct sql_facts *of_shape, const char *text,
                                       size_t len, struct sql_dialect dialect);
