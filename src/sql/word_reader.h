/*
 * word_reader.h - facts for a read in syntax that is newer than the parser
 *
 * Without a tree nothing says which names are tables, so any name may be one. The facts list more
 * than a parse would, and never less.
 */
#pragma once

#include "sql/facts_builder.h"

/*
 * Fills the builder if each statement of the shape begins as a query and no word shows a write.
 * Otherwise returns false, with the builder untouched. shape ends in a NUL.
 */
MUST_CHECK bool word_reader_read(struct facts_builder *b, const char *shape);
