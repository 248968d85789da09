/*
 * reason.h - why a statement ran where it did
 *
 * The list is here, below src/route, because the relation cache records why a name needs the
 * primary. route/reason.c has the label and the phrase for each.
 */
#pragma once

enum route_reason {
    REASON_BALANCED, /* a read, placed by weight: the only reason that lets it leave the primary */
    REASON_WRITE,
    REASON_NOT_A_READ,
    REASON_TRANSACTION,
    REASON_PINNED,
    REASON_PROTOCOL, /* the messages around it need one connection */
    REASON_RETRY,
    REASON_BALANCING_OFF,
    /* What the statement is: */
    REASON_ROW_LOCK,
    REASON_UNPARSED,
    REASON_SESSION_STATE,
    REASON_NODE_STATE,
    /* What it names: */
    REASON_LOOKUP,
    REASON_UNKNOWN_OBJECT,
    REASON_VOLATILE_FUNCTION,
    REASON_SEQUENCE,
    REASON_UNLOGGED_TABLE,
    REASON_FOREIGN_TABLE,
    REASON_TEMP_TABLE,
    REASON_CATALOG,
    REASON_LEARNED_WRITE,
    /* What the operator or the author asked for: */
    REASON_COMMENT,
    REASON_FUNCTION_LIST,
    REASON_PATTERN_LIST,
    REASON_REDIRECT,
    REASON_RULE,
    REASON_AFTER_WRITE,
    /* The state of the standbys: */
    REASON_READ_YOUR_WRITES,
    REASON_FALLBACK_DELAY,
    REASON_REPLICATION_DELAY,
    REASON_NO_STANDBY,
    REASON_RECOVERY_CONFLICT,
    ROUTE_REASON_COUNT,
};
