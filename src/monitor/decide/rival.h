/* rival.h - a node that was promoted while the primary in use still answers */
#pragma once

#include "monitor/decide/state.h"

/* Whether the node shows a promotion that has been neither followed nor passed over. */
bool rival_is_undecided(const struct topology *t, int node);
/* Whether any node does, so that the incumbent must take no writes. */
bool rival_blocks_incumbent(const struct topology *t);
/* Whether it is another server that is out of recovery on the incumbent's own timeline. */
bool rival_is_copy(const struct topology *t, int node);
/* Whether writes may now move to the rival. Only while there is an incumbent. */
bool rival_may_take_over(const struct topology *t, usec_t now);
/* Whether held writes may now return to the incumbent. */
bool rival_may_be_passed_over(const struct topology *t, usec_t now);
/* Decides in the incumbent's favour against every promotion that is known. */
void rival_pass_over(struct topology *t);
/* Once no node is on a timeline that was passed over, its number is free for a real promotion. */
void rival_forget_if_gone(struct topology *t);
