/* gate.h - what the process layer does for logins */
#pragma once

/* Before forking. */
void gate_create(void);
