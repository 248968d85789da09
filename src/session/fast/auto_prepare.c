/*
 * auto_prepare.c - which unnamed statements run as cached ones
 *
 * A statement is cached after a few quick, ordinary runs, and stays so until its lifetime ends or
 * DDL is seen. One more ordinary run then renews it. Now and then an ordinary run is made anyway,
 * as a control: a statement that keeps losing to it has a bad generic plan, and is demoted:
 * it runs the ordinary way for a while. The counters call the caching of one a promotion.
 */
#include "session/fast/auto_prepare.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "changes/relcache.h"
#include "session/client/client.h"
#include "shared/stats.h"
#include "sql/scan.h"

#define STATEMENT_LIMIT 512 /* in one child */
#define TEXT_LIMIT 8192
#define TRIALS 3
#define QUICK (20 * MSEC) /* beyond this, parsing and planning are not where the time goes */
#define CONTROL_PERIOD 512
#define DEBT_LIMIT (30 * MSEC)
#define FIRST_DEMOTION (10 * SECOND)
#define LONGEST_DEMOTION (600 * SECOND)

struct auto_statement {
    UT_hash_handle hh;
    TAILQ_ENTRY(auto_statement) link;
    unsigned refs;
    const struct settings *settings; /* keeps the pointer in the key unique */
    char name[ALIAS_SIZE];

    struct statement *statement; /* NULL unless it is cached */
    uint32_t generation;         /* of the relation cache, which DDL moves on */
    usec_t expires;
    unsigned trials, runs;

    usec_t control; /* a running mean of ordinary runs */
    usec_t debt;    /* how far cached runs have fallen behind */
    unsigned slow_runs;
    usec_t last_slow, demoted_until, demotion;

    uint8_t key[];
};

static struct auto_statement *table;
static TAILQ_HEAD(, auto_statement) by_use = TAILQ_HEAD_INITIALIZER(by_use);

/* A cached write would convert its values to the old column types, unless the client chose them. */
static bool
declares_all_types(const struct simple_unit *u)
{
    const struct request *parse = &u->first->r;
    struct reader types = parse->rest;

    for (unsigned i = 0; i < parse->count; i++) {
        uint32_t type = read_u32(&types);

        if (type == 0 || type == 705) /* unknown */
            return false;
    }
    return parse->count == u->bind.count;
}

static bool
is_candidate(const struct simple_unit *u)
{
    const struct sql_facts *facts = u->first->facts;
    bool write =
        facts->kind == SQL_INSERT || facts->kind == SQL_UPDATE || facts->kind == SQL_DELETE;
    /* The first flag also marks literals such as 'now', which are fixed when they are parsed. */
    uint32_t unfit = SQL_SHOWS_TRANSACTION | SQL_UNPARSED | SQL_LISTS_STATEMENTS;

    return u->parses && u->text_len <= TEXT_LIMIT && !(facts->flags & unfit) && !facts->pins &&
           facts->step_count == 0 && (facts->kind == SQL_READ || (write && declares_all_types(u)));
}

void
auto_prepare_unref(struct auto_statement *p)
{
    if (!p || --p->refs > 0)
        return;
    statement_unref(p->statement);
    settings_unref(p->settings);
    free(p);
}

static struct auto_statement *
add(const struct buf *key, const struct settings *settings)
{
    struct auto_statement *p = xcalloc(1, sizeof *p + buf_len(key));

    if (HASH_COUNT(table) >= STATEMENT_LIMIT) {
        struct auto_statement *oldest = TAILQ_FIRST(&by_use);

        TAILQ_REMOVE(&by_use, oldest, link);
        HASH_DEL(table, oldest);
        auto_prepare_unref(oldest);
    }
    p->refs = 1;
    p->settings = settings_ref(settings);
    snprintf(p->name, sizeof p->name, "pgproxy:%" PRIu64, unique_id());
    memcpy(p->key, buf_head(key), buf_len(key));
    HASH_ADD_KEYPTR(hh, table, p->key, buf_len(key), p);
    return p;
}

struct auto_statement *
auto_prepare_find(struct client *c, const struct simple_unit *u)
{
    if (!conf->auto_prepare || !is_candidate(u))
        return NULL;

    const struct message *parse = &u->first->r.m;
    /* All settings count, since any may affect the plan, its folded constants or its notices. */
    const struct settings *settings = c->state.settings.current;
    uintptr_t identity = (uintptr_t)settings;
    struct buf key = {0};
    struct auto_statement *p;

    buf_append(&key, &identity, sizeof identity);
    put_u8(&key, client_database(c)->cluster_id);
    put_string(&key, c->identity.account->key.database);
    put_string(&key, c->identity.account->key.user);
    buf_append(&key, parse->bytes, parse->size);
    HASH_FIND(hh, table, buf_head(&key), buf_len(&key), p);
    if (p)
        TAILQ_REMOVE(&by_use, p, link);
    else
        p = add(&key, settings);
    TAILQ_INSERT_TAIL(&by_use, p, link);
    buf_free(&key);
    p->refs++;
    return p;
}

struct statement *
auto_prepare_ready(struct auto_statement *p, const struct client *c)
{
    if (!p || !p->statement)
        return NULL;
    if (c->active_at >= p->expires || p->generation != relcache_generation(client_database(c)))
        statement_assign(&p->statement, NULL);
    return p->runs < CONTROL_PERIOD ? p->statement : NULL;
}

bool
auto_prepare_wants_trial(const struct auto_statement *p, usec_t now)
{
    return now >= p->demoted_until;
}

const char *
auto_prepare_name(const struct auto_statement *p)
{
    return p->name;
}

bool
auto_prepare_put(struct auto_statement *p, struct server *s, const struct request *parse)
{
    const struct prepared *there = prepared_find(&s->prepared, p->name);

    p->runs++;
    if (there && there->id == p->statement->id)
        return false;
    put_target(&s->stream.out, 'C', 'S', p->name);
    put_parse(&s->stream.out, p->name, parse->text, parse->rest.next, parse->count);
    prepared_put(&s->prepared, p->name, p->statement->id, true);
    return true;
}

void
auto_prepare_trial_sent(struct auto_statement *p)
{
    p->runs = 0;
}

void
auto_prepare_trial_done(struct auto_statement *p, const struct client *c, uint32_t generation,
                        usec_t began, usec_t now)
{
    struct statement *st = c->state.names.unnamed.statement;
    usec_t took = now - began;

    p->control = p->trials++ ? p->control + (took - p->control) / 4 : took;
    p->trials = MIN(p->trials, TRIALS);
    if (p->statement || p->trials < TRIALS || p->control > QUICK || now < p->demoted_until || !st ||
        !st->described)
        return;
    /* The facts cover only short literals, and an array or a row may have 'now' in it too. */
    if (scan_has_clock_literal(st->text, st->text_len, c->state.settings.dialect)) {
        p->demoted_until = INT64_MAX;
        return;
    }
    statement_assign(&p->statement, st);
    p->generation = generation;
    p->expires = began + conf->auto_prepare_lifetime;
    stats_count_event(STAT_PROMOTION);
}

static void
demote(struct auto_statement *p, usec_t now)
{
    statement_assign(&p->statement, NULL);
    p->demotion = p->demotion ? MIN(p->demotion * 2, LONGEST_DEMOTION) : FIRST_DEMOTION;
    p->demoted_until = now + p->demotion;
    p->debt = 0;
    p->slow_runs = 0;
    stats_count_event(STAT_DEMOTION);
}

void
auto_prepare_ran(struct auto_statement *p, usec_t began, usec_t now)
{
    usec_t excess = now - began - (2 * p->control + MSEC / 2);

    stats_count_event(STAT_PROMOTED_RUN);
    if (excess <= 0) {
        p->debt = MAX(p->debt + excess, 0);
        p->slow_runs = p->debt ? p->slow_runs : 0;
    } else if (began >= p->last_slow && p->statement) {
        /* A hiccup of the machine slows all that are in flight, and counts once. */
        p->last_slow = now;
        p->debt += excess;
        if (++p->slow_runs >= 3 && p->debt > DEBT_LIMIT)
            demote(p, now);
    }
}

void
auto_prepare_failed(struct auto_statement *p, struct server *s)
{
    prepared_put(&s->prepared, p->name, PLACEHOLDER_ID, true);
    statement_assign(&p->statement, NULL);
}
