/* write_hold.h - no acknowledgement from a primary that may have been replaced */
#pragma once

#include "pool/server.h"

struct client;

/* Whether the server's next reply must stay unread. It may end the connection, or the client. */
bool write_hold_blocks_reply(struct client *c, struct server *s);
