/*
 * standing.c - whether a standby follows the primary in use
 *
 * WAL positions from different histories cannot be compared, so this is proved before any read.
 * Streaming on the primary's timeline proves it. An ordinary role sees a standby's timeline late,
 * and two promotions can pick the same number, so there is a second proof: the standby's WAL was
 * seen to end at exactly the byte where the primary's did.
 */
#include "monitor/topology.h"

/* Whether another primary exists that this standby's timeline does not rule out. */
static bool
contested(const struct topology *t, const struct node_state *standby)
{
    for (int i = 0; i < t->count; i++) {
        const struct node_state *n = &t->nodes[i];

        if (i != t->incumbent && node_serving(n) && n->facts.role == ROLE_PRIMARY &&
            !node_foreign(t, n) &&
            (standby->facts.timeline_exact ? n->facts.timeline == standby->facts.timeline
                                           : n->facts.timeline >= standby->facts.timeline))
            return true;
    }
    return false;
}

static enum standing
judge_history(const struct topology *t, const struct node_state *n, usec_t now)
{
    const struct server_facts *facts = &n->facts;
    bool same_timeline = facts->timeline == t->timeline;
    bool matched = n->matched_at != 0 && now - n->matched_at < MATCH_LIFETIME &&
                   (same_timeline || facts->receiver != 0);
    const struct node_state *primary = t->incumbent == NO_NODE ? NULL : &t->nodes[t->incumbent];

    /* With no primary to compare it to, a standby is all that there is. */
    if (!t->elected || !primary)
        return t->primary != NO_NODE                                    ? STANDING_UNPROVEN
               : facts->timeline_exact && facts->timeline < t->timeline ? STANDING_OTHER_HISTORY
                                                                        : STANDING_FOLLOWER;
    if (primary->facts.role == ROLE_UNKNOWN)
        return STANDING_UNPROVEN;
    if (n->diverged || (t->timeline != 0 && !same_timeline &&
                        (facts->timeline > t->timeline || facts->timeline_exact)))
        return STANDING_OTHER_HISTORY;
    if (contested(t, n))
        return matched ? STANDING_FOLLOWER : STANDING_UNPROVEN;
    if (n->proven || matched || (same_timeline && facts->receiver != 0))
        return STANDING_FOLLOWER;
    /* Where the second proof is impossible, nothing speaks against the standby. */
    if (!facts->has_positions || !primary->facts.has_positions)
        return STANDING_FOLLOWER;
    if ((n->several || primary->several) && facts->receiver != 0)
        return STANDING_FOLLOWER;
    return STANDING_UNPROVEN;
}

static bool
incumbent_is_running(const struct topology *t)
{
    return t->incumbent != NO_NODE && node_serving(&t->nodes[t->incumbent]) &&
           node_role(&t->nodes[t->incumbent]) == ROLE_PRIMARY;
}

enum standing
standing_judge(const struct topology *t, int node, usec_t now)
{
    const struct node_state *n = &t->nodes[node];

    if (n->detached)
        return STANDING_DETACHED;
    if (n->liveness == LIVENESS_SUSPECT || n->liveness == LIVENESS_DEAD)
        return STANDING_SILENT;
    if (n->contact == CONTACT_NONE)
        return STANDING_UNHEARD;
    if (n->contact == CONTACT_BLIND)
        return STANDING_BLIND;
    if (n->contact != CONTACT_SURVEYED)
        return STANDING_UNAVAILABLE;
    if (node_foreign(t, n))
        return STANDING_FOREIGN;
    if (n->facts.role == ROLE_PRIMARY) {
        if (node == t->incumbent && t->hold != HOLD_NONE)
            return STANDING_HELD_PRIMARY;
        if (node_stale(t, node))
            return STANDING_STALE_PRIMARY;
        if (t->hold == HOLD_UNCONFIRMED && !incumbent_is_running(t))
            return STANDING_UNCONFIRMED;
        return t->incumbent == NO_NODE || t->incumbent == node ? STANDING_UNHEARD
                                                               : STANDING_RIVAL_PRIMARY;
    }
    /* The election that is under way may show this standby to be the wrong one. */
    if (!t->elected && t->primary == NO_NODE && now < t->patience)
        return STANDING_UNHEARD;
    return judge_history(t, n, now);
}

const char *
standing_text(enum standing standing)
{
    static const char *const texts[] = {
        [STANDING_UNHEARD] = "is being examined",
        [STANDING_PRIMARY] = "is the primary",
        [STANDING_HELD_PRIMARY] = "was the primary, and writes to it are held",
        [STANDING_UNCONFIRMED] = "is out of recovery, but its Patroni agent has not confirmed it",
        [STANDING_FOLLOWER] = "is a standby that serves reads",
        [STANDING_DETACHED] = "is detached",
        [STANDING_SILENT] = "does not answer",
        [STANDING_UNAVAILABLE] = "is not taking queries",
        [STANDING_BLIND] = "does not let the monitor log in",
        [STANDING_FOREIGN] = "belongs to another cluster",
        [STANDING_STALE_PRIMARY] = "claims to be primary on an older timeline",
        [STANDING_RIVAL_PRIMARY] = "also claims to be primary",
        [STANDING_OTHER_HISTORY] = "is a standby on another timeline than the primary",
        [STANDING_UNPROVEN] = "has not been seen to stream from the primary",
        [STANDING_BEHIND] = "is not yet streaming and caught up",
        [STANDING_NEEDS_ATTACH] = "is held back by auto_failback or auto_failback_interval",
    };

    return texts[standing];
}
