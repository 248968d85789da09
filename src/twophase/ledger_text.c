/* ledger_text.c - how the ledger's records are put to people */
#include "twophase/ledger_writer.h"

const char *
xact_state_name(enum xact_state state)
{
    static const char *const names[XACT_STATE_COUNT] = {
        [XACT_PREPARING] = "preparing",
        [XACT_PREPARED] = "prepared",
        [XACT_FINISHING] = "finishing",
        [XACT_IN_DOUBT] = "in doubt",
        [XACT_MISSING] = "missing after failover",
    };

    return names[state];
}

const char *
ledger_counter_name(enum ledger_counter counter)
{
    static const char *const names[LEDGER_COUNTER_COUNT] = {
        [LEDGER_PREPARED] = "prepared",
        [LEDGER_COMMITTED] = "committed",
        [LEDGER_ROLLED_BACK] = "rolled_back",
        [LEDGER_DOUBTED] = "doubted",
        [LEDGER_ADOPTED] = "adopted",
        [LEDGER_VANISHED] = "vanished",
        [LEDGER_WENT_MISSING] = "went_missing",
        [LEDGER_SPILLED] = "spilled",
        [LEDGER_UNRECORDED] = "unrecorded",
        [LEDGER_FILE_WRITES] = "file_writes",
        [LEDGER_FILE_FAILURES] = "file_failures",
        [LEDGER_RECONCILIATIONS] = "reconciliations",
    };

    return names[counter];
}

usec_t
xact_age(const struct xact *xact)
{
    usec_t now = clock_realtime();

    return now > xact->prepared_at ? now - xact->prepared_at : 0;
}

static bool
is_plain(uint8_t c)
{
    return c >= ' ' && c <= '~' && c != '\\';
}

void
xact_put_literal(struct buf *sql, const char *gid)
{
    const uint8_t *bytes = (const uint8_t *)gid;
    size_t plain = 0;

    while (is_plain(bytes[plain]))
        plain++;
    buf_printf(sql, bytes[plain] ? "E'" : "'");
    for (; *bytes; bytes++) {
        if (*bytes == '\'')
            buf_printf(sql, "''");
        else if (is_plain(*bytes))
            buf_printf(sql, "%c", *bytes);
        else
            buf_printf(sql, "\\x%02x", *bytes);
    }
    buf_printf(sql, "'");
}
