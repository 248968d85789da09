/* lookahead.h - looking ahead in a client's input, to see what its next unit needs */
#pragma once

#include "route/route.h"
#include "session/exec/dispatch.h"
#include "session/exec/local_settings.h"

enum unit_kind {
    UNIT_UNDECIDED,     /* more input or replies are needed */
    UNIT_NEEDS_PRIMARY, /* verdict.reason says why */
    UNIT_READS,
    UNIT_PARSES, /* it runs nothing */
};

struct lookahead {
    enum unit_kind kind;
    uint32_t len; /* of the segment, for the last two kinds */
    bool whole;   /* it ends with its Sync, or is a Query */
    struct verdict verdict;
};

void lookahead_unit(struct client *c, const struct client_message *first, bool in_transaction,
                    struct lookahead *ahead);
/* Behind a deferred BEGIN: whether a setter comes next. It is a segment, and is routed as a read.
 */
bool lookahead_setter(struct client *c, const struct client_message *first, struct setter *setter,
                      struct lookahead *ahead);
/* The verdict on a statement, or on the one that it executes, for this client. */
void lookahead_classify(struct client *c, const struct sql_facts *facts, const char *text,
                        size_t len, struct verdict *verdict);
