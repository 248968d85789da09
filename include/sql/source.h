/* source.h - inside src/sql: the names in a DO block */
#pragma once

#include "sql/draft.h"

/*
 * Adds the functions that the code seems to call and the relations that it seems to use, so that
 * the state which they leave is found. Some will be keywords or variables, which name nothing.
 */
void source_add_names(struct draft *d, const char *source, size_t len);
