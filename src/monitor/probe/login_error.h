/* login_error.h - which failures of a login show that the server is alive */
#pragma once

#include "base/error.h"

/* Whether a failed login or query shows that a PostgreSQL server is running there. */
bool login_error_proves_life(const struct error *err, bool timed_out);
