/*
 * cache_read.c - answering a read from the result cache, or deciding that it is to fill an entry
 *
 * src/cache/README.md says why a hit is never wrong.
 */
#include "cache/fill_claims.h"
#include "cache/result_scopes.h"
#include "changes/feed_status.h"
#include "route/cacheability.h"
#include "session/client/client.h"
#include "session/exec/admin_control.h"
#include "session/exec/local_reply.h"
#include "session/exec/statement_log.h"
#include "session/fast/cache_fill.h"
#include "shared/stats.h"
#include "sql/cache_words.h"
#include "sql/scan.h"

/* What the arguments of an EXECUTE may not do. */
#define ARGUMENT_FLAGS                                                                             \
    (SQL_SHOWS_TRANSACTION | SQL_MAY_READ_CLOCK | SQL_SHOWS_NODE | SQL_UNPARSED | SQL_NO_BALANCE)

struct cache_read {
    struct simple_unit unit;
    struct statement *prepared; /* that it binds or executes, or NULL */
    const struct sql_facts *facts;
    const char *text;
    size_t text_len;
    struct cacheability cacheability;
    struct result_key key;
    uint64_t defaults;
    usec_t horizon;
    struct fence_outcome waited;
};

/* Whether the read is a transaction of its own, as far as its snapshot and settings go. */
static enum miss_reason
transaction_obstacle(const struct client *c)
{
    const struct statement *begin = c->transaction.begin;
    enum isolation level = transaction_isolation(c, begin ? begin->facts : NULL);

    if (c->transaction.state == TRANSACTION_NONE)
        return level == ISOLATION_READ_COMMITTED || level == ISOLATION_REPEATABLE_READ
                   ? MISS_NONE
                   : MISS_TRANSACTION;
    if (c->transaction.state != TRANSACTION_DEFERRED || !begin || c->transaction.postponed ||
        level != ISOLATION_READ_COMMITTED)
        return MISS_TRANSACTION;
    return local_settings_exist(c) ? MISS_SETTINGS : MISS_NONE;
}

static enum miss_reason
session_obstacle(const struct client *c)
{
    if (client_is_held(c))
        return MISS_LOOKUP;
    /* In transaction mode, state that such code leaves is the next client's even with no cache. */
    if (c->identity.session_mode && c->lease.primary && c->lease.primary->traits.ran_unread_code)
        return MISS_PINNED;
    if (c->state.portals.first)
        return MISS_PROTOCOL;
    /* With no primary to write to, the next one may turn out to lack what an entry has. */
    if (admin_may_hold(c, CURRENT_PRIMARY) || cluster_primary(client_cluster(c)) == NO_NODE)
        return MISS_NO_PRIMARY;
    if (conf->read_your_writes == READ_YOUR_WRITES_CLUSTER &&
        !feed_is_current(client_database(c), c->active_at))
        return MISS_FEED;
    return transaction_obstacle(c);
}

static bool
has_plain_arguments(const struct client_message *execute)
{
    const struct sql_facts *facts = execute->facts;

    return execute->r.m.type == 'Q' && facts->step_count == 1 && facts->relation_count == 0 &&
           facts->function_count == 0 && !(facts->flags & ARGUMENT_FLAGS) &&
           sql_cache_hint(execute->r.text) != HINT_NO_CACHE;
}

/* The statement that the message binds, or that its EXECUTE names; or NULL. */
static struct statement *
find_prepared(struct client *c, const struct client_message *msg)
{
    if (msg->facts->kind == SQL_EXECUTE)
        return names_view(&c->state.names, msg->facts->steps[0].name, c->pipeline.unit).statement;
    return msg->r.m.type == 'B' ? msg->view.statement : NULL;
}

static enum miss_reason
examine(struct client *c, const struct client_message *msg, struct cache_read *read)
{
    const struct statement *st = read->prepared;
    enum miss_reason miss = session_obstacle(c);
    struct cache_key key;

    if (miss || (miss = simple_unit_frame(c, msg, &read->unit)))
        return miss;
    if (msg->facts->kind == SQL_EXECUTE && !has_plain_arguments(msg))
        return MISS_UNREPEATABLE;
    if (st && (!st->described || !st->movable))
        return MISS_PROTOCOL;
    if (st && (st->unshared || st->parsed_under != settings_for_parsing(c->state.settings.current)))
        return MISS_SETTINGS;
    read->text = st ? st->text : read->unit.text;
    read->text_len = st ? st->text_len : read->unit.text_len;
    miss =
        route_cacheability(&c->route, read->facts, read->text, read->text_len, &read->cacheability);
    if (miss)
        return miss;
    if (!cache_key_build(c, &read->unit, st, read->cacheability.reads_settings, &key))
        return MISS_SETTINGS;
    read->key = (struct result_key){key.bytes, key.len, hash_bytes(key.bytes, key.len)};
    read->defaults = key.defaults;
    result_store_prefetch(read->key.hash);
    return MISS_NONE;
}

static usec_t
horizon_of(const struct client *c, const struct cache_read *read)
{
    uint64_t user = c->cache.state->context.user_scope;
    usec_t commits = route_cache_horizon(&c->route, &read->cacheability, c->active_at);
    usec_t of_user = result_scope_voided_at(user);
    usec_t of_text = result_scope_voided_at(result_scope_of_text(user, read->text, read->text_len));

    return MAX(commits, MAX(of_user, of_text));
}

static bool
has_bytes(struct reader r, const uint8_t *bytes, size_t len)
{
    return r.left == len && (len == 0 || memcmp(r.next, bytes, len) == 0);
}

/* Leaves the unnamed statement that the unit's Parse would have. Most often that is there already.
 */
static void
set_unnamed(struct client *c, const struct cache_read *read, const struct cached_reply *reply)
{
    const struct statement *old = c->state.names.unnamed.statement;
    const struct statement_source source = {.text = read->text,
                                            .text_len = read->text_len,
                                            .facts = read->facts,
                                            .parsed_under =
                                                settings_for_parsing(c->state.settings.current),
                                            .generation = plan_cache_generation(c),
                                            .movable = true,
                                            .dialect = c->state.settings.dialect};
    struct reader types = reply->types;

    read_u16(&types);
    if (old && old->described && old->movable && !old->unshared &&
        old->parsed_under == source.parsed_under && old->generation == source.generation &&
        old->text_len == read->text_len && memcmp(old->text, read->text, read->text_len) == 0 &&
        has_bytes(types, old->types, (size_t)old->type_count * 4) &&
        has_bytes(reply->result_type, old->result_type, old->result_type_len))
        return;

    struct buf result_type = {0};
    buf_append(&result_type, reply->result_type.next, reply->result_type.left);

    struct statement *parsed = statement_new(&source);
    struct statement *described =
        statement_described(parsed, reply->types, &result_type, source.parsed_under, false);
    names_set_unnamed(&c->state.names, described);
    statement_unref(described);
    statement_unref(parsed);
    buf_free(&result_type);
}

/* The session is left as a read on a standby leaves it: no connection of the client's has seen it.
 */
static void
note_effects(struct client *c, const struct cache_read *read, const struct cached_reply *reply)
{
    const struct simple_unit *u = &read->unit;

    transaction_inform_router(c);
    lease_set_route(c, c->transaction.begin ? RUN_STANDALONE : RUN_STANDBY, REASON_BALANCED);
    if (u->is_query)
        names_set_unnamed(&c->state.names, NULL);
    else if (u->parses)
        set_unnamed(c, read, reply);
    if (!u->is_query && !u->bind.statement[0])
        names_set_unnamed_unbound(&c->state.names, false);
    if (!c->transaction.begin)
        return;
    transaction_note_standalone_read(c);
    detached_portal_forget(c);
    if (u->is_query)
        return;

    struct client_message bind = {.r = u->bind, .facts = read->facts};
    bind.view.statement = u->parses ? c->state.names.unnamed.statement : read->prepared;
    detached_portal_note_bind(c, &bind);
}

static void
answer(struct client *c, const struct cache_read *read, const struct buf *value)
{
    const struct simple_unit *u = &read->unit;
    struct cached_reply reply = cached_reply_read(value, u->parses);
    struct request whole = {.m = u->first->r.m};

    stats_count_event(STAT_CACHE_HIT);
    statement_log(c, read->facts, u->text, u->text_len);
    note_effects(c, read, &reply);
    if (u->parses)
        put_empty(output_buffer(c), '1');
    if (!u->is_query)
        put_empty(output_buffer(c), '2');
    buf_append(output_buffer(c), reply.replies.next, reply.replies.left);
    whole.m.size = u->len;
    input_consume(c, &whole, false);
    local_reply_ready(c);
}

static enum cache_outcome
miss(enum miss_reason reason)
{
    stats_count_miss(FAST_RESULT_CACHE, reason);
    return CACHE_MISSED;
}

static usec_t
arrival_of(const struct cache_read *read)
{
    return read->waited.horizon ? read->waited.horizon : clock_now();
}

static enum cache_outcome
await_feed(struct client *c, const struct cache_read *read)
{
    struct fence_demand demand = {arrival_of(read), clock_now() + conf->read_your_writes_wait};

    if (!read->waited.horizon || read->waited.for_fill)
        fence_wait_begin(c, (struct route_wait){.node = NO_NODE, .for_feed = true}, demand,
                         read->unit.len);
    return fence_is_awaited(c) ? CACHE_WAITS : miss(MISS_FEED);
}

/* A server reads 'now' and its like as the time, in a value as in a literal. */
static bool
has_clock_value(const struct request *bind)
{
    struct reader r = bind->rest;

    read_bytes(&r, (size_t)read_u16(&r) * 2);
    for (unsigned left = read_u16(&r); left > 0 && !r.bad; left--) {
        size_t len;
        const uint8_t *value = read_value(&r, &len);

        if (value && scan_names_clock(value, len))
            return true;
    }
    return false;
}

/* These checks read the whole text. They are made before a fill, so a hit needs none of them. */
static bool
has_unrepeatable_words(const struct client *c, const struct cache_read *read)
{
    const struct simple_unit *u = &read->unit;
    struct sql_dialect dialect = c->state.settings.dialect;

    return sql_has_unrepeatable_word(read->text, read->text_len) ||
           scan_has_clock_literal(read->text, read->text_len, dialect) ||
           (u->is_query ? read->prepared && scan_has_clock_literal(u->text, u->text_len, dialect)
                        : has_clock_value(&u->bind));
}

/* No server's timeout counts a wait for a fill, so that may take only a small part of one. */
static usec_t
longest_wait(const struct client *c)
{
    usec_t timeout = session_settings_statement_limit(&c->state.settings) * MSEC;

    return timeout ? MIN(timeout / 10, FILL_CLAIM_TIME) : FILL_CLAIM_TIME;
}

/*
 * A read fills an entry only if one would have paid off last time. So neither one-off statements
 * nor those whose tables change between two runs take any room.
 */
static enum cache_outcome
fill_or_wait(struct client *c, const struct cache_read *read, enum result_lookup found)
{
    bool repeats = result_store_note_miss(read->key.hash, read->horizon, c->active_at);

    if (read->horizon >= c->active_at)
        return miss(MISS_CHANGED);
    if (!repeats && found != RESULT_OUTDATED_POPULAR)
        return miss(found == RESULT_OUTDATED ? MISS_CHANGED : MISS_NOT_REPEATED);
    if (!read->cacheability.forced && has_unrepeatable_words(c, read))
        return miss(MISS_UNREPEATABLE);

    usec_t arrival = arrival_of(read), deadline = arrival + longest_wait(c);
    bool may_wait = !read->waited.for_fill && c->active_at < deadline;
    uint64_t ticket = may_wait ? fill_claim_join(read->key.hash, read->horizon, c->active_at) : 0;

    if (ticket) {
        stats_count_event(STAT_CACHE_WAIT);
        fence_wait_for_fill(c, (struct awaited_fill){read->key.hash, ticket},
                            (struct fence_demand){arrival, deadline}, read->unit.len);
        return CACHE_WAITS;
    }
    cache_fill_begin(c, &read->unit, &read->key, read->defaults, read->horizon);
    return miss(MISS_FILL);
}

static enum cache_outcome
look_up(struct client *c, const struct client_message *msg, struct cache_read *read)
{
    static struct buf value;
    bool counts_all = conf->read_your_writes == READ_YOUR_WRITES_CLUSTER;
    /* First, so that all the commits and DDL up to this moment are in what is read below. */
    usec_t known_until = counts_all ? feed_read_until(client_database(c)) : 0, as_of;
    enum miss_reason obstacle = examine(c, msg, read);

    if (obstacle)
        return miss(obstacle);
    read->waited = fence_wait_take_outcome(c, read->unit.len);
    read->horizon = horizon_of(c, read);
    buf_truncate(&value, 0);

    enum result_lookup found = result_store_find(&read->key, read->horizon, &value, &as_of);
    if (found != RESULT_FOUND)
        return fill_or_wait(c, read, found);
    if (buf_len(&value) == 0)
        return miss(MISS_REPLY);
    if (counts_all && MAX(known_until, as_of) <= arrival_of(read))
        return await_feed(c, read);
    answer(c, read, &value);
    return CACHE_ANSWERED;
}

enum cache_outcome
cache_read_try(struct client *c, const struct client_message *msg)
{
    struct cache_read read;

    if (c->lease.server || c->input.segment_left > 0)
        return CACHE_MISSED;
    /* This unit has missed already, and keeps its fill. */
    if (c->attempt.next_on_primary || c->attempt.next_ordinary || fence_wait_was_for_standby(c))
        return CACHE_MISSED;
    cache_fill_abandon(c);
    if (!route_may_cache(&c->route) || !msg->facts || !strchr("QPB", msg->r.m.type))
        return CACHE_MISSED;
    read.prepared = find_prepared(c, msg);
    read.facts = read.prepared ? read.prepared->facts : msg->facts;
    if (read.facts->kind != SQL_READ)
        return CACHE_MISSED;
    return output_is_backlogged(c) ? CACHE_WAITS : look_up(c, msg, &read);
}
