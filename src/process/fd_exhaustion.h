/* fd_exhaustion.h - telling a client that the child has no descriptor for it */
#pragma once

#include <sys/socket.h>

#include "base/util.h"

/* Keeps a few descriptors open, so that there is one to free when all others are in use. */
void fd_reserve_fill(void);
/* Frees one of them, so that a connection can be accepted. False if all are in use. */
bool fd_reserve_release(void);

typedef void admission(int fd, const struct sockaddr *peer, socklen_t peer_len);

/* Sends the client an error within a second, and closes. A cancel request goes to admit. */
void fd_exhaustion_refuse(int fd, admission *admit);
