/* refusal.h - telling a client that the child has no descriptor for it */
#pragma once

#include <sys/socket.h>

#include "base/util.h"

/* Sets a few descriptors aside, or takes back those that were lent. */
void refusal_fill_reserve(void);
/* Frees one of them, so that a connection can be accepted. False if all are in use. */
bool refusal_draw_reserve(void);

typedef void admission(int fd, const struct sockaddr *peer, socklen_t peer_len);

/* Takes over an accepted socket, for at most a second. A cancel request goes to admit instead. */
void refusal_begin(int fd, admission *admit);
