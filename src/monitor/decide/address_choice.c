/* address_choice.c - tells a name that rotates from one that has moved */
#include "monitor/decide/address_choice.h"

/* A name may go on rotating without this server. It is left after so many delays. */
#define MOST_DELAYS 10

bool
address_is_kept(const struct topology *t, int node, const struct name_history *history,
                usec_t delay)
{
    const struct node_state *n = &t->nodes[node];

    /* With no primary in use, the name may be the only way to the new one. */
    if (t->primary == NO_NODE || t->hold != HOLD_NONE || n->eligibility != ELIGIBILITY_FOLLOWER ||
        !node_serving(n))
        return false;
    return history->answered - history->changed < delay &&
           (history->answered - history->left) / MOST_DELAYS < delay;
}
