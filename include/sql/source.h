/* source.h - inside src/sql: the names in a DO block */
#pragma once

#include "sql/draft.h"

/*
 * Adds the functions that the code seems to call and the relations that it seems to use, so that
 * the state which they leave is found. Some will be keywords or variables, which name nothing.
 */
void source_add_names(struct draft *d, const char *source, size_t len);

/*
 * Adds the flags and pins of a DO block. If all that it does to roles is to alter the login of one,
 * role_step gets that role's name or scope, in place of SQL_CHANGES_LOGINS.
 */
void source_judge_block(struct draft *d, const char *source, size_t len,
                        struct sql_step *role_step);
