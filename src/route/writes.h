/* writes.h - what the rest of src/route needs from writes.c */
#pragma once

#include "route/route.h"

/* A time just after the client's latest notification, which its reads must not predate, or 0. */
usec_t notification_horizon(const struct route_client *client);
