/* choose.c - the node for a read: by target, by weight, and among those that are fresh enough */
#include <openssl/rand.h>
#include <stdlib.h>

#include "changes/relcache.h"
#include "cluster/cluster.h"
#include "config/config.h"
#include "route/target.h"

#define AVOID_TIME SECOND
#define GOLDEN_STEP UINT32_C(0x9e3779b9)

static usec_t avoided_until[MAX_NODES];
static unsigned short statement_dice[3];
static uint32_t session_dice;

/* The nodes that one read could go to. A weight of 0 rules a node out. */
struct field {
    int count, primary;
    double draw;              /* from 0 up to 1 */
    int fixed;                /* the node that a target insists on, or NO_NODE */
    enum route_reason reason; /* why the primary, if it is that node */
    double weights[MAX_NODES];
    struct node_view views[MAX_NODES];
};

void
draw_reset(void)
{
    if (RAND_bytes((unsigned char *)statement_dice, sizeof statement_dice) != 1)
        abort();
    session_dice = (uint32_t)jrand48(statement_dice);
    memset(avoided_until, 0, sizeof avoided_until);
}

/* Steps of the golden ratio share even a handful of sessions out in proportion. */
uint32_t
draw_for_session(void)
{
    return session_dice += GOLDEN_STEP;
}

static double
fraction(uint32_t draw)
{
    return draw / (UINT32_MAX + 1.0);
}

void
route_avoid(int node)
{
    if (node >= 0 && node < MAX_NODES)
        avoided_until[node] = clock_coarse() + AVOID_TIME;
}

static bool
is_avoided(int node)
{
    if (avoided_until[node] && clock_coarse() >= avoided_until[node])
        avoided_until[node] = 0;
    return avoided_until[node] != 0;
}

static void
survey(struct field *field, const struct cluster *cluster, double draw)
{
    field->count = MIN(cluster_node_count(cluster), conf->node_count);
    field->primary = cluster_primary(cluster);
    field->draw = draw;
    field->fixed = NO_NODE;
    field->reason = REASON_BALANCED;
    for (int node = 0; node < field->count; node++) {
        struct node_view *view = &field->views[node];

        cluster_node(node, view);
        /* The primary's own view can still say readable when its writes have just been held. */
        view->readable = node == field->primary ||
                         (view->readable && view->role != ROLE_PRIMARY && !is_avoided(node));
        field->weights[node] = view->readable ? conf->nodes[node].weight : 0;
    }
}

static bool
in_field(const struct field *field, int node)
{
    return node >= 0 && node < field->count;
}

static void
rule_out(struct field *field, int node)
{
    if (in_field(field, node))
        field->weights[node] = 0;
}

/* The target gets its share. The rest goes to the other nodes; for "standby", to the primary. */
static void
apply_target(struct field *field, int packed)
{
    if (packed == 0)
        return;

    struct target target = target_unpack(packed);
    double share = (double)target.share / WHOLE_SHARE;
    bool hit = field->draw < share;
    int node = target.node < 0 ? field->primary : target.node;

    if (target.node == TARGET_STANDBY ? hit : !hit) {
        rule_out(field, node);
    } else if (in_field(field, node) && field->views[node].readable) {
        field->fixed = node;
        field->reason = target.by_rule ? REASON_RULE : REASON_REDIRECT;
    }
    field->draw = hit ? field->draw / share : (field->draw - share) / (1 - share);
}

/* Leaves in field->draw what is left of its randomness, for a second pick. */
static int
pick(struct field *field)
{
    double total = 0;
    int last = NO_NODE;

    for (int node = 0; node < field->count; node++)
        total += field->weights[node];

    double rest = field->draw * total;
    for (int node = 0; node < field->count; node++) {
        if (field->weights[node] <= 0)
            continue;
        if (rest < field->weights[node]) {
            field->draw = rest / field->weights[node];
            return node;
        }
        rest -= field->weights[node];
        last = node;
    }
    return last;
}

/* Why the node must not serve the read, or REASON_BALANCED. */
static enum route_reason
objection(const struct field *field, int node, usec_t horizon)
{
    const struct node_view *view = &field->views[node];

    if (node == field->primary)
        return REASON_BALANCED;
    if (!view->position_known) {
        bool recent = horizon && clock_now() - horizon < conf->read_your_writes_fallback_delay;
        return recent ? REASON_FALLBACK_DELAY : REASON_BALANCED;
    }
    if (conf->delay_threshold_by_time > 0 && view->lag_time > conf->delay_threshold_by_time)
        return REASON_REPLICATION_DELAY;
    if (conf->delay_threshold > 0 && view->lag_bytes > (uint64_t)conf->delay_threshold)
        return REASON_REPLICATION_DELAY;
    if (horizon && view->replayed_until <= horizon)
        return REASON_READ_YOUR_WRITES;
    return REASON_BALANCED;
}

static int
least_delayed_standby(const struct field *field)
{
    int best = NO_NODE;

    for (int node = 0; node < field->count; node++) {
        if (node == field->primary || field->weights[node] <= 0 ||
            !field->views[node].position_known)
            continue;
        if (best == NO_NODE || field->views[node].lag_bytes < field->views[best].lag_bytes)
            best = node;
    }
    return best;
}

static int
second_choice(struct field *field, usec_t horizon)
{
    for (int node = 0; node < field->count; node++)
        if (objection(field, node, horizon) != REASON_BALANCED)
            rule_out(field, node);

    int node = conf->prefer_lower_delay_standby ? least_delayed_standby(field) : NO_NODE;
    return node != NO_NODE ? node : pick(field);
}

static bool
any_standby(const struct field *field)
{
    for (int node = 0; node < field->count; node++)
        if (node != field->primary && field->views[node].readable)
            return true;
    return false;
}

int
route_choose(struct route_client *client, const struct verdict *verdict, int prefer,
             enum route_reason *reason)
{
    struct field field;

    survey(&field, client->database->cluster,
           conf->statement_level_load_balance ? erand48(statement_dice) : fraction(client->draw));
    apply_target(&field, verdict->target);
    *reason = REASON_BALANCED;
    if (field.fixed == NO_NODE && in_field(&field, prefer) && field.weights[prefer] > 0 &&
        objection(&field, prefer, verdict->horizon) == REASON_BALANCED)
        return prefer;

    int node = field.fixed != NO_NODE ? field.fixed : pick(&field);
    if (node == NO_NODE || node == field.primary) {
        *reason = field.reason;
        if (field.fixed == NO_NODE && (node == NO_NODE || !any_standby(&field)))
            *reason = REASON_NO_STANDBY;
        return field.primary;
    }

    enum route_reason held = objection(&field, node, verdict->horizon);
    if (held == REASON_BALANCED)
        return node;
    if (held == REASON_READ_YOUR_WRITES)
        cluster_want_positions(client->database->cluster);
    node = second_choice(&field, verdict->horizon);
    if (node != NO_NODE && node != field.primary)
        return node;
    *reason = held;
    return field.primary;
}

bool
route_can_balance(struct route_client *client)
{
    struct field field;

    if (!conf->load_balance_mode || conf->node_count < 2)
        return false;
    survey(&field, client->database->cluster, fraction(client->draw));
    return any_standby(&field);
}

int
route_session_node(struct route_client *client)
{
    struct field field;

    if (!conf->load_balance_mode)
        return cluster_primary(client->database->cluster);
    if (client->config_generation != conf->generation)
        route_client_refresh(client);
    survey(&field, client->database->cluster, fraction(client->draw));
    apply_target(&field, client->target);

    int node = field.fixed != NO_NODE ? field.fixed : pick(&field);
    return node != NO_NODE ? node : field.primary;
}
