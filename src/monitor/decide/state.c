/* state.c - simple questions about one node */
#include "monitor/decide/state.h"

enum node_role
node_role(const struct node_state *n)
{
    return n->contact == CONTACT_NO_LOGIN ? n->reported : n->facts.role;
}

bool
node_serving(const struct node_state *n)
{
    if (!n->configured || n->contact == CONTACT_NONE || n->contact == CONTACT_UNAVAILABLE)
        return false;
    return n->liveness == LIVENESS_ALIVE ||
           (n->liveness == LIVENESS_SUSPECT && n->contact == CONTACT_CURRENT);
}

bool
node_foreign(const struct topology *t, const struct node_state *n)
{
    return t->system_id != 0 && n->facts.system_id != 0 && n->facts.system_id != t->system_id;
}
