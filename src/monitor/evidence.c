/* evidence.c - how each observation changes what is believed of one node */
#include "monitor/topology.h"

#include <string.h>

static void
forget_lineage(struct node_state *n)
{
    n->proven = n->diverged = n->caught_up = n->follows_rival = false;
    n->matched_at = 0;
}

void
evidence_liveness(struct node_state *n, enum liveness liveness)
{
    n->liveness = liveness;
    if (liveness == LIVENESS_DEAD ||
        (liveness == LIVENESS_SUSPECT && n->contact != CONTACT_SURVEYED))
        evidence_contact(n, CONTACT_UNAVAILABLE);
}

void
evidence_contact(struct node_state *n, enum contact contact)
{
    if (contact == CONTACT_LOST && n->contact != CONTACT_SURVEYED)
        return;
    if (contact == CONTACT_UNAVAILABLE) {
        n->reported = ROLE_UNKNOWN;
        n->reported_at = 0;
    } else if (contact == CONTACT_BLIND &&
               (n->contact == CONTACT_SURVEYED || n->contact == CONTACT_LOST)) {
        n->reported = n->facts.role;
    }
    n->caught_up = false;
    n->contact = contact;
}

void
evidence_survey(struct node_state *n, const struct server_facts *facts)
{
    n->promoted = facts->role == ROLE_PRIMARY && (n->promoted || n->facts.role == ROLE_STANDBY);
    if (facts->started != n->facts.started || facts->role != n->facts.role)
        forget_lineage(n);
    else if (facts->receiver > 0 && facts->receiver != n->facts.receiver)
        n->matched_at = 0; /* it may have been pointed at another server */
    n->facts = *facts;
    n->contact = CONTACT_SURVEYED;
}

void
evidence_report(struct node_state *n, enum node_role role, usec_t now)
{
    n->reported = role;
    n->reported_at = now;
}

void
evidence_other_process(struct node_state *n)
{
    n->epoch++;
}

void
evidence_address(struct node_state *n, const struct node_address *address)
{
    if (n->address.len > 0) {
        n->epoch++;
        /* A rival may come back at a new address, and is a rival until it shows otherwise. */
        n->facts =
            (struct server_facts){.system_id = n->facts.system_id, .timeline = n->facts.timeline};
        n->several = false;
        evidence_contact(n, CONTACT_UNAVAILABLE);
        forget_lineage(n);
    }
    n->address = *address;
}

void
evidence_leader(struct node_state *n, struct leader_claim claim, usec_t asked)
{
    claim.since = n->leader.until > asked ? n->leader.since : asked;
    n->leader = claim;
}

void
evidence_tags(struct node_state *n, bool noloadbalance)
{
    n->noloadbalance = noloadbalance;
}

void
evidence_patroni_pause(struct topology *t, bool paused)
{
    t->patroni = paused ? PATRONI_PAUSED : PATRONI_ACTIVE;
}

enum node_role
node_role(const struct node_state *n)
{
    return n->contact == CONTACT_BLIND ? n->reported : n->facts.role;
}

bool
node_serving(const struct node_state *n)
{
    if (!n->configured || n->contact == CONTACT_NONE || n->contact == CONTACT_UNAVAILABLE)
        return false;
    return n->liveness == LIVENESS_ALIVE ||
           (n->liveness == LIVENESS_SUSPECT && n->contact == CONTACT_SURVEYED);
}
