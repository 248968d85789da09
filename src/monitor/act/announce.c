/* announce.c - tells the log what has been decided */
#include "monitor/act/announce.h"

#include "cluster/cluster_writer.h"
#include "monitor/decide/standby_eligibility.h"
#include "monitor/probe/probes.h"

static void
log_conflict(const struct monitored_node *node)
{
    const struct topology *t = node->topology;
    const struct node_state *n = node->state;
    bool two =
        n->eligibility != ELIGIBILITY_FOREIGN && (t->primary != NO_NODE || t->hold != HOLD_NONE);
    struct error err;

    error_set(&err, "", "%snode %d (%s:%d) %s, and is not used", two ? "two primaries: " : "",
              node->id, n->host, n->port, eligibility_text(n->eligibility));
    error_detail(
        &err, "It has system identifier %llu and timeline %u; the cluster in use has %llu and %u.",
        (unsigned long long)n->facts.system_id, n->facts.timeline, (unsigned long long)t->system_id,
        t->timeline);
    error_hint(&err, "Make the wrong server a standby. To say which is right, use promote_node or "
                     "detach_node.");
    log_failure(LEVEL_ERROR, NULL, &err);
}

static void
announce_node(struct announcer *a, const struct monitored_node *node)
{
    const struct node_state *n = node->state;
    bool changed = a->nodes[node->id].eligibility != n->eligibility;
    enum node_status old_status = a->nodes[node->id].status;

    if (old_status != n->status && n->status == NODE_DOWN)
        log_at(LEVEL_WARNING, "node %d (%s:%d) is down", node->id, n->host, n->port);
    else if (old_status == NODE_DOWN && n->status == NODE_UP)
        log_at(LEVEL_LOG, "node %d (%s:%d) is up again", node->id, n->host, n->port);
    a->nodes[node->id].status = n->status;
    a->nodes[node->id].eligibility = n->eligibility;
    if (changed && eligibility_is_conflict(n->eligibility))
        log_conflict(node);
    else if (changed && n->eligibility != ELIGIBILITY_UNKNOWN &&
             n->eligibility != ELIGIBILITY_PRIMARY && n->eligibility != ELIGIBILITY_NO_LOGIN &&
             n->eligibility != ELIGIBILITY_NO_ANSWER)
        log_at(LEVEL_LOG, "node %d (%s:%d) %s", node->id, n->host, n->port,
               eligibility_text(n->eligibility));
    if (changed)
        probes_refresh_senders(a->probes);
}

/* A primary that is only a guess is not announced: guesses can change twice a second. */
static int
known_primary(const struct topology *t)
{
    return t->primary == t->incumbent || t->single_node ? t->primary : NO_NODE;
}

void
announce_changes(struct announcer *a)
{
    const struct topology *t = a->probes->topology;
    usec_t now = clock_now();
    int primary = known_primary(t);

    for (int i = 0; i < t->count; i++)
        if (a->probes->nodes[i])
            announce_node(a, a->probes->nodes[i]);
    if (!probe_settings(a->probes)->configured || t->agreed.mode == MODE_STARTING)
        return;
    if (primary == a->primary &&
        (a->any ? t->hold == a->hold : t->primary != NO_NODE || now < t->wait_for_nodes_until))
        return;
    a->primary = primary;
    a->hold = t->hold;
    a->any = true;

    const char *prefix = cluster_log_prefix(a->probes->cluster);
    if (primary != NO_NODE) {
        log_at(LEVEL_LOG, "%swrites go to node %d (%s:%d)", prefix, primary, t->nodes[primary].host,
               t->nodes[primary].port);
        return;
    }
    if (t->hold == HOLD_NONE)
        log_at(LEVEL_WARNING, "%sthere is no primary: writes wait until one is found", prefix);
    else
        log_at(LEVEL_WARNING, "%swrites are held: %s", prefix, write_hold_text(t->hold));
    probes_refresh_all(a->probes);
}

void
announce_start(struct announcer *a, struct probes *probes)
{
    a->probes = probes;
    a->primary = known_primary(probes->topology);
    a->any = probes->topology->primary_known;
    a->hold = probes->topology->hold;
}

void
announce_start_node(struct announcer *a, int id)
{
    struct node_view published;

    cluster_published_node(id, &published);
    a->nodes[id].status = published.status;
    a->nodes[id].eligibility = a->probes->topology->nodes[id].eligibility;
}
