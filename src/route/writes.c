/* writes.c - tells a client's write tracker what its statements write, and when they commit */
#include "changes/intents.h"
#include "route/resolved_facts.h"

void
route_note_writes(struct route_client *client, const struct sql_facts *facts,
                  const struct verdict *verdict)
{
    if (verdict->read)
        return;

    const struct resolved_facts *resolved = resolved_facts_get(client, facts);

    write_tracker_add(&client->writes, facts->id, &resolved->reach);
    if (resolved->reach.flags & REACH_CHANGES_SCHEMA)
        client->uncommitted_ddl = true;
    if (resolved->surely_writes) {
        client->wrote = true;
        client->wrote_in_transaction |= client->in_transaction;
    }
}

void
route_raise_intent(const struct route_client *client, int slot)
{
    struct table_set tables = write_tracker_at_stake(&client->writes);

    intent_raise(slot, client->database, &tables);
}

void
route_commit(struct route_client *client)
{
    write_tracker_commit(&client->writes);
}

/*
 * The tracker's list of unresolved statements is bounded, so this one may not be in it. DDL in its
 * own text was counted when it committed; only DDL inside its functions is new here.
 */
void
route_commit_late(struct route_client *client, const struct sql_facts *facts,
                  const struct verdict *verdict)
{
    if (!verdict->missed && verdict->changes_schema && !(facts->flags & SQL_CHANGES_SCHEMA))
        write_tracker_commit_ddl(&client->writes);
}

void
route_forget_writes(struct route_client *client)
{
    write_tracker_clear(&client->writes);
    client->uncommitted_ddl = false;
}

void
route_notified(struct route_client *client)
{
    write_tracker_commit_unknown(&client->writes);
}

void
route_remember_write(struct route_client *client, const struct sql_facts *facts)
{
    resolved_facts_learn_write(client, facts);
    write_tracker_commit_unknown(&client->writes);
}
