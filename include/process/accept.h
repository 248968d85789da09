/* accept.h - a child's side of the turn to accept (see shared/children.h) */
#pragma once

#include "shared/children.h"

/* The rules in force, for a pick with no incumbent. */
struct placement accept_placement(void);

/* on_knock runs before connections are accepted, and on_arrival after each of them. */
void accept_start(int child, void (*on_knock)(void), void (*on_arrival)(void));
/* After a bell, or a change of this child's state: takes, keeps or passes the turn. */
void accept_reconsider(void);
/* After clients have left. */
void accept_departed(void);
