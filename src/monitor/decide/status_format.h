/* status_format.h - the status file as text. doc/failover.md gives the format. */
#pragma once

#include "base/buf.h"
#include "monitor/decide/state.h"

void status_format(const struct topology *t, struct buf *text);
/* Into a topology that has just been configured. Nothing changes unless the whole text is good. */
MUST_CHECK bool status_parse(struct topology *t, const char *text, struct error *err);
MUST_CHECK bool status_parse_pgpool(struct topology *t, const char *text, struct error *err);
