/* invariant.h - checks of our own logic, which only sanitizer and fuzz builds make */
#pragma once

#include <assert.h>

#ifdef CHECK_INVARIANTS
#define INVARIANTS_CHECKED 1
#else
#define INVARIANTS_CHECKED 0
#endif

/* Other builds compile the condition, and never evaluate it. */
#define invariant(condition) assert(!INVARIANTS_CHECKED || (condition))
