/*
 * lookup_query.c - the one query that finds all that some names reach
 *
 * It walks from each name to every object that using it can involve, reading only catalogs that
 * any role may read, and taking no lock on a user's table. A step of the walk is (name's number,
 * writing, kind, oid), where kind is
 *
 *   r  a relation                     f  a function that an expression or a trigger calls
 *   a  an ancestor of a relation      g  a function that a text names
 *   t  CURRENT_TIMESTAMP or its like  l  a row lock
 *
 * A result row is (number, writing, kind, traits, name in hex, source in hex). The traits start
 * with relkind or provolatile, and go on with any of
 *
 *   B  built in    U  unlogged    I  reading it reads others    R  stores rows and has no parent
 *   C  written in C
 *
 * The planner overestimates the walk so far that, with jit on, compiling it takes over a second.
 * Calls of built-in functions leave no trace in pg_depend, so expressions are searched as text.
 */
#include <ctype.h>

#include "changes/names.h"
#include "changes/reach_builder.h"

#define FIRST_USER_OID "16384"
#define PG_CATALOG_OID "11"
#define NEXTVAL_OID "1574" /* which an identity column calls in all but name */
#define IN_C "p.prolang IN (12, 13)"
/* Anything but ASCII's punctuation and spaces, as in an identifier. */
#define WORD "[^\\x01-\\x23\\x25-\\x2f\\x3a-\\x40\\x5b-\\x5e\\x60\\x7b-\\x7f]+"
#define IS_PERMANENT_RELATION                                                                      \
    "c.relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND c.relpersistence <> 't'"

/* The views of information_schema have everyday names, and give way to a user's tables. */
static const char starts[] =
    "named(id, oid, standard) AS ("
    " SELECT w.id, c.oid, c.relnamespace::regnamespace::text = 'information_schema'"
    " FROM wanted w, LATERAL ("
    "  SELECT * FROM pg_catalog.pg_class WHERE w.how = 'r' AND relname = w.name::pg_catalog.name"
    "  UNION ALL SELECT * FROM pg_catalog.pg_class WHERE w.how = 'R'"
    "   AND encode(convert_to(relname, getdatabaseencoding()), 'hex') = w.name) c"
    " WHERE " IS_PERMANENT_RELATION "), "
    "walk(id, writing, kind, oid) AS ("
    " (SELECT n.id, side, 'r', n.oid FROM named n, (VALUES (false), (true)) s(side)"
    "  WHERE NOT (n.standard AND n.id IN (SELECT id FROM named WHERE NOT standard))"
    "  UNION ALL SELECT w.id, false, 'g', p.oid FROM wanted w, LATERAL ("
    "   SELECT oid FROM pg_catalog.pg_proc WHERE w.how = 'f' AND proname = w.name::pg_catalog.name"
    "   UNION ALL SELECT f.oid FROM pg_catalog.pg_operator JOIN pg_catalog.pg_proc f"
    "    ON f.oid = oprcode AND provolatile <> 'i'"
    "    WHERE w.how = 'f' AND oprname = w.name::pg_catalog.name"
    "   UNION ALL SELECT oid FROM pg_catalog.pg_proc WHERE w.how = 'F'"
    "    AND oid >= " FIRST_USER_OID " AND proname ~ $$[^\\x01-\\x7f]$$) p)"
    " UNION SELECT x.id, step.* FROM walk x, LATERAL (";

/* Partitions and heirs, both ways; triggers; and foreign keys that change the other table. */
static const char relation_steps[] =
    " SELECT x.writing, 'r', inhrelid FROM pg_catalog.pg_inherits"
    "  WHERE x.kind = 'r' AND inhparent = x.oid"
    "  AND (SELECT relpersistence FROM pg_catalog.pg_class WHERE oid = inhrelid) <> 't'"
    " UNION ALL SELECT x.writing, 'a', inhparent FROM pg_catalog.pg_inherits"
    "  WHERE x.kind IN ('r', 'a') AND inhrelid = x.oid"
    " UNION ALL SELECT true, 'f', tgfoid FROM pg_catalog.pg_trigger"
    "  WHERE x.kind = 'r' AND x.writing AND tgrelid = x.oid AND tgfoid >= " FIRST_USER_OID
    " UNION ALL SELECT true, 'r', tgconstrrelid FROM pg_catalog.pg_trigger"
    "  WHERE x.kind = 'r' AND x.writing AND tgrelid = x.oid AND tgisinternal"
    "  AND tgfoid::regproc::text ~ 'RI_FKey_(cascade|set)'";

/* Views, rules, policies, defaults, checks, domains, and bodies kept as trees (from version 14). */
static const char expression_steps[] =
    " UNION ALL SELECT x.writing,"
    "  CASE left(m[1], 2) WHEN ':r' THEN 'r' WHEN ':h' THEN 'l' WHEN 'SQ' THEN 't' ELSE 'f' END,"
    "  CASE WHEN m[1] LIKE ':%id %' THEN split_part(m[1], ' ', 2)::oid ELSE x.oid END"
    " FROM ("
    "  SELECT concat(ev_action, ev_qual) FROM pg_catalog.pg_rewrite"
    "   JOIN pg_catalog.pg_class c ON c.oid = x.oid AND c.relkind <> 'm'"
    "   WHERE x.kind = 'r' AND ev_class = x.oid AND (x.writing OR ev_type = '1')"
    "  UNION ALL SELECT concat(polqual, polwithcheck) FROM pg_catalog.pg_policy"
    "   WHERE x.kind = 'r' AND polrelid = x.oid AND (x.writing OR polcmd IN ('r', '*'))"
    "  UNION ALL SELECT adbin::text FROM pg_catalog.pg_attrdef"
    "   WHERE x.kind = 'r' AND x.writing AND adrelid = x.oid"
    "  UNION ALL SELECT ':funcid " NEXTVAL_OID "' FROM pg_catalog.pg_attribute"
    "   WHERE x.kind = 'r' AND x.writing AND attrelid = x.oid AND attidentity <> ''"
    "  UNION ALL SELECT conbin::text FROM pg_catalog.pg_constraint"
    "   WHERE x.kind = 'r' AND x.writing AND conrelid = x.oid"
    "  UNION ALL SELECT tgqual::text FROM pg_catalog.pg_trigger"
    "   WHERE x.kind = 'r' AND x.writing AND tgrelid = x.oid"
    "  UNION ALL SELECT (SELECT typdefaultbin::text FROM pg_catalog.pg_type WHERE oid = atttypid)"
    "   FROM pg_catalog.pg_attribute"
    "   WHERE x.kind = 'r' AND x.writing AND attrelid = x.oid AND atttypid >= " FIRST_USER_OID
    "  UNION ALL SELECT concat(proargdefaults,"
    "    CASE WHEN prosrc = '' THEN to_jsonb(p) ->> 'prosqlbody' END)"
    "   FROM pg_catalog.pg_proc p WHERE x.kind IN ('f', 'g') AND p.oid = x.oid"
    " ) e(tree), regexp_matches(e.tree, ':(?:relid|funcid|opfuncid|aggfnoid|winfnoid) [1-9][0-9]*"
    "|:hasForUpdate true|SQLVALUEFUNCTION :op [0-8] ', 'g') m";

/* A source may mean any relation that one of its words names, and any function that it calls. */
static const char function_steps[] =
    " UNION ALL SELECT true, x.kind, x.oid FROM pg_catalog.pg_proc"
    "  WHERE x.kind IN ('f', 'g') AND oid = x.oid AND provolatile = 'v'"
    " UNION ALL SELECT x.writing, 'f', f::oid FROM pg_catalog.pg_aggregate,"
    "  LATERAL (VALUES (aggtransfn), (aggfinalfn)) a(f)"
    "  WHERE x.kind IN ('f', 'g') AND aggfnoid = x.oid AND f <> 0"
    " UNION ALL SELECT x.writing, o.* FROM ("
    "  SELECT DISTINCT spelling::pg_catalog.name, right(m[1], 1) = '(' FROM pg_catalog.pg_proc p,"
    "   (VALUES ($r$" WORD "\"?\\s*\\(?$r$), ($r$\"[^\"\\n]+\"\\s*\\(?$r$)) r(pattern),"
    "   regexp_matches(p.prosrc, r.pattern, 'g') m, btrim(m[1], E'\"( \\t\\r\\n') word,"
    "   LATERAL (VALUES (word), (lower(word))) s(spelling)"
    "  WHERE x.kind IN ('f', 'g') AND p.oid = x.oid AND NOT " IN_C ") t(name, called), LATERAL ("
    "  SELECT 'r', c.oid FROM pg_catalog.pg_class c WHERE c.relname = t.name"
    "   AND " IS_PERMANENT_RELATION "   AND (c.oid >= " FIRST_USER_OID
    " OR c.relnamespace = " PG_CATALOG_OID ")"
    "  UNION ALL SELECT 'g', oid FROM pg_catalog.pg_proc WHERE t.called AND proname = t.name) o"
    " ) step WHERE x.oid >= " FIRST_USER_OID ") ";

/* A long source comes in pieces, which overlap so that no word is lost. */
static const char results[] =
    "SELECT x.id, x.writing, x.kind, o.traits,"
    " encode(convert_to(o.name, getdatabaseencoding()), 'hex'), encode(o.source, 'hex')"
    " FROM walk x, LATERAL ("
    " SELECT concat(relkind, CASE WHEN c.oid < " FIRST_USER_OID " THEN 'B' END,"
    "   CASE WHEN relpersistence = 'u' THEN 'U' END,"
    "   CASE WHEN relkind = 'v' OR relhassubclass OR relrowsecurity THEN 'I' END,"
    "   CASE WHEN relkind IN ('r', 'p', 'm', 'f') AND (SELECT true FROM pg_catalog.pg_inherits"
    "    WHERE inhrelid = c.oid LIMIT 1) IS NULL THEN 'R' END), relname, ''::bytea"
    "  FROM pg_catalog.pg_class c WHERE x.kind IN ('r', 'a') AND c.oid = x.oid"
    " UNION ALL SELECT concat(provolatile, CASE WHEN p.oid < " FIRST_USER_OID " THEN 'B' END,"
    "   CASE WHEN " IN_C " THEN 'C' END), proname, substr(body, generate_series(1,"
    "   greatest(length(body), 1), 60000), 64000)"
    "  FROM pg_catalog.pg_proc p, convert_to(CASE WHEN " IN_C " OR p.oid < " FIRST_USER_OID
    "   THEN '' ELSE prosrc END, getdatabaseencoding()) body"
    "  WHERE x.kind IN ('f', 'g') AND p.oid = x.oid"
    " UNION ALL SELECT '-', '', '' WHERE x.kind IN ('t', 'l')) o(traits, name, source)";

/* An escape string means the same under any setting, and this one is plain ASCII. */
static void
append_literal(struct buf *out, const char *name)
{
    buf_printf(out, "E'");
    for (const unsigned char *c = (const unsigned char *)name; *c; c++)
        buf_printf(out, isalnum(*c) || *c == '_' ? "%c" : "\\x%02x", *c);
    buf_printf(out, "'");
}

/* The capital letters are for names that are not ASCII, and so may not be valid text. */
static void
append_wanted(struct buf *out, size_t id, const struct relcache_key *key)
{
    buf_printf(out, "%s(%zu, ", id == 0 ? "" : ", ", id);
    if (name_is_ascii(key->name)) {
        buf_printf(out, "'%c', ", key->function ? 'f' : 'r');
        append_literal(out, key->name);
    } else {
        buf_printf(out, "'%c', '", key->function ? 'F' : 'R');
        for (const unsigned char *c = (const unsigned char *)key->name; *c; c++)
            buf_printf(out, "%02x", *c);
        buf_printf(out, "'");
    }
    buf_printf(out, ")");
}

void
lookup_query_build(struct buf *out, const struct relcache_key *keys, size_t count)
{
    /* pg_stat_statements drops a comment that comes before the first word. */
    buf_printf(out,
               "WITH RECURSIVE /* pgproxy relation cache */ wanted(id, how, name) AS (VALUES ");
    for (size_t i = 0; i < count; i++)
        append_wanted(out, i, &keys[i]);
    buf_printf(out, "), %s%s%s%s%s", starts, relation_steps, expression_steps, function_steps,
               results);
}
