/* text.h - showing bytes that somebody else chose */
#pragma once

#include "base/buf.h"

/* The length of the well-formed multi-byte character at text, or 0. C1 controls count as none. */
size_t utf8_length(const uint8_t *text);

/*
 * Appends printable UTF-8. Control characters and stray bytes become \xNN, and so does a backslash
 * before an x, so different texts stay different.
 */
void put_printable(struct buf *out, const char *text);

/* How much of a statement may be shown: up to the word "password", if a value follows that. */
size_t length_before_password(const char *text, size_t len);
