/* unquote.h - the value of a string constant, in any of its spellings */
#pragma once

#include "sql/text_map.h"

/*
 * literal is what text_map_literal() found in text. Unicode escapes become UTF-8, and other bytes
 * stay as they are. Returns false if the value is malformed or does not fit with its NUL.
 */
MUST_CHECK bool literal_unquote(const char *text, struct span literal, struct sql_dialect dialect,
                                char *value, size_t size);
