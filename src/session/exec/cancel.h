/* cancel.h - clients' cancel requests */
#pragma once

#include "net/stream.h"

/* Once in each child. */
void cancel_start(void);
/* May take the socket out of the stream. */
void cancel_request(struct stream *requester, uint32_t pid, const uint8_t *key, size_t key_len);
