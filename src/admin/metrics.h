/* metrics.h - the views in Prometheus's text format */
#pragma once

#include "base/buf.h"

void metrics_write(struct buf *out);
