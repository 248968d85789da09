/* reason.c - the label and the phrase for each reason */
#include "route/route.h"

#include "shared/stats.h"

_Static_assert(ROUTE_REASON_COUNT <= STAT_REASONS, "every reason needs a counter");

static const struct {
    const char *name, *text;
} reasons[ROUTE_REASON_COUNT] = {
    [REASON_BALANCED] = {"balanced", "a read, placed by weight"},
    [REASON_WRITE] = {"write", "it writes"},
    [REASON_NOT_A_READ] = {"not_a_read", "it is not a plain read"},
    [REASON_TRANSACTION] = {"transaction", "its transaction is open on this node"},
    [REASON_PINNED] = {"pinned", "the session has state that only this connection holds"},
    [REASON_PROTOCOL] = {"protocol", "the messages around it need one connection"},
    [REASON_RETRY] = {"retry", "it failed on a standby"},
    [REASON_BALANCING_OFF] = {"balancing_off", "load balancing is off"},
    [REASON_ROW_LOCK] = {"row_lock", "it locks rows"},
    [REASON_UNPARSED] = {"unparsed", "its text is too long, too deep or not understood"},
    [REASON_SESSION_STATE] = {"session_state", "it changes the state of the session"},
    [REASON_NODE_STATE] = {"node_state", "its answer differs between primary and standby"},
    [REASON_LOOKUP] = {"lookup", "one of its names has to be looked up"},
    [REASON_UNKNOWN_OBJECT] = {"unknown_object", "one of its names could not be looked up"},
    [REASON_VOLATILE_FUNCTION] = {"volatile_function", "it calls a function that may write"},
    [REASON_SEQUENCE] = {"sequence", "it uses a sequence"},
    [REASON_UNLOGGED_TABLE] = {"unlogged_table", "it reads an unlogged table"},
    [REASON_FOREIGN_TABLE] = {"foreign_table", "it reads a foreign table"},
    [REASON_TEMP_TABLE] = {"temp_table", "it uses a temporary object"},
    [REASON_CATALOG] = {"catalog", "it reads system catalogs or statistics"},
    [REASON_LEARNED_WRITE] = {"learned_write", "a standby has refused it as a write"},
    [REASON_COMMENT] = {"comment", "it has the NO LOAD BALANCE comment"},
    [REASON_FUNCTION_LIST] = {"function_list", "a function list makes it a write"},
    [REASON_PATTERN_LIST] = {"pattern_list", "it matches primary_routing_query_pattern_list"},
    [REASON_REDIRECT] = {"redirect", "a redirect list sends it here"},
    [REASON_RULE] = {"rule", "a rule sends it here"},
    [REASON_AFTER_WRITE] = {"after_write", "disable_load_balance_on_write applies"},
    [REASON_READ_YOUR_WRITES] = {"read_your_writes",
                                 "the standby has not replayed a commit that it could see"},
    [REASON_FALLBACK_DELAY] = {"fallback_delay",
                               "the standby's position is unknown and a commit is more recent "
                               "than read_your_writes_fallback_delay"},
    [REASON_REPLICATION_DELAY] = {"replication_delay", "the standby lags by more than allowed"},
    [REASON_NO_STANDBY] = {"no_standby", "no standby can take reads"},
    [REASON_RECOVERY_CONFLICT] = {"recovery_conflict",
                                  "a standby has cancelled it for a conflict with recovery"},
};

const char *
route_reason_name(enum route_reason reason)
{
    return reasons[reason].name;
}

const char *
route_reason_text(enum route_reason reason)
{
    return reasons[reason].text;
}
