/* roles.c - which roles and databases a command names, and what it does to them */
#include "sql/roles.h"

#include "sql/builtin.h"
#include "sql/options.h"
#include "sql/scan.h"

static void
add_named(struct tree_reader *r, enum sql_action action, json_t *node, const char *key)
{
    tree_add_step(r, (struct sql_step){.action = action, .name = tree_name(r, node, key)});
}

static void
add_unnamed(struct tree_reader *r, enum sql_action action, enum sql_scope scope)
{
    tree_add_step(r, (struct sql_step){.action = action, .scope = scope});
}

static void
add_role(struct tree_reader *r, enum sql_action action, json_t *role_spec)
{
    if (json_object_get(role_spec, "rolename"))
        add_named(r, action, role_spec, "rolename");
    else
        add_unnamed(r, action, SCOPE_CURRENT);
}

static void
add_roles(struct tree_reader *r, enum sql_action action, json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        add_role(r, action, json_object_get(json_array_get(list, i), "RoleSpec"));
}

enum sql_kind
read_create_database(struct tree_reader *r, json_t *node)
{
    json_t *option = find_option(json_object_get(node, "options"), "template");
    json_t *value = option_value(option, "String");
    const char *name = value ? tree_name(r, value, "sval") : "template1";

    if (!name)
        tree_ask(r, ASK_DATABASE, option);
    tree_add_step(r, (struct sql_step){.action = STEP_NEEDS_DATABASE, .name = name});
    add_named(r, STEP_REPLACES_DATABASE, node, "dbname");
    return SQL_DDL;
}

enum sql_kind
read_drop_database(struct tree_reader *r, json_t *node)
{
    add_named(r, STEP_NEEDS_DATABASE, node, "dbname");
    add_named(r, STEP_REPLACES_DATABASE, node, "dbname");
    return SQL_DDL;
}

enum sql_kind
read_alter_database(struct tree_reader *r, json_t *node)
{
    if (find_option(json_object_get(node, "options"), "tablespace"))
        add_named(r, STEP_NEEDS_DATABASE, node, "dbname");
    add_named(r, STEP_ALTERS_DATABASE, node, "dbname");
    return SQL_DDL;
}

/* ALTER does not say which event the trigger is for. */
enum sql_kind
read_event_trigger(struct tree_reader *r, json_t *node)
{
    if (!json_object_get(node, "eventname") || tree_text_is(node, "eventname", "login"))
        add_unnamed(r, STEP_ALTERS_DATABASE, SCOPE_CURRENT);
    return SQL_DDL;
}

/* When a role joins or leaves a group, its own members are affected too, and are not named. */
enum sql_kind
read_membership(struct tree_reader *r, json_t *node)
{
    (void)node;
    add_unnamed(r, STEP_ALTERS_ROLE, SCOPE_ALL);
    return SQL_DDL;
}

static bool
adds_members(json_t *options)
{
    return find_option(options, "rolemembers") || find_option(options, "adminmembers");
}

enum sql_kind
read_create_role(struct tree_reader *r, json_t *node)
{
    if (adds_members(json_object_get(node, "options")))
        return read_membership(r, node);
    add_named(r, STEP_ALTERS_LOGIN, node, "role");
    return SQL_DDL;
}

enum sql_kind
read_alter_role(struct tree_reader *r, json_t *node)
{
    json_t *options = json_object_get(node, "options");
    enum sql_action action = STEP_ALTERS_LOGIN;

    if (adds_members(options))
        return read_membership(r, node);
    for (size_t i = 0; i < json_array_size(options); i++) {
        json_t *option = json_object_get(json_array_get(options, i), "DefElem");

        if (!word_in(tree_text(option, "defname"),
                     " password validUntil canlogin connectionlimit "))
            action = STEP_ALTERS_ROLE;
    }
    add_role(r, action, json_object_get(node, "role"));
    return SQL_DDL;
}

enum sql_kind
read_defaults(struct tree_reader *r, json_t *node)
{
    if (json_object_get(node, "role"))
        add_role(r, STEP_ALTERS_LOGIN, json_object_get(node, "role"));
    else if (json_object_get(node, "database"))
        add_named(r, STEP_ALTERS_DATABASE, node, "database");
    else
        add_unnamed(r, STEP_ALTERS_LOGIN, SCOPE_ALL);
    return SQL_DDL;
}

enum sql_kind
read_drop_role(struct tree_reader *r, json_t *node)
{
    add_roles(r, STEP_ALTERS_ROLE, json_object_get(node, "roles"));
    return SQL_DDL;
}

/*
 * DROP OWNED and REASSIGN OWNED can change who may connect, through a database's grants or owner.
 */
enum sql_kind
read_owned(struct tree_reader *r, json_t *node)
{
    add_roles(r, STEP_ALTERS_LOGIN, json_object_get(node, "roles"));
    return SQL_DDL;
}

bool
read_role_or_database(struct tree_reader *r, json_t *node)
{
    json_t *objects = json_object_get(node, "objects");

    if (tree_text_is(node, "renameType", "OBJECT_ROLE")) {
        add_named(r, STEP_ALTERS_ROLE, node, "subname");
        add_named(r, STEP_ALTERS_ROLE, node, "newname");
    } else if (tree_text_is(node, "renameType", "OBJECT_DATABASE")) {
        add_named(r, STEP_NEEDS_DATABASE, node, "subname");
        add_named(r, STEP_REPLACES_DATABASE, node, "subname");
        add_named(r, STEP_REPLACES_DATABASE, node, "newname");
    } else if (tree_text_is(node, "objectType", "OBJECT_DATABASE")) {
        add_named(r, STEP_ALTERS_DATABASE,
                  json_object_get(json_object_get(node, "object"), "String"), "sval");
    } else if (tree_text_is(node, "objtype", "OBJECT_DATABASE")) {
        for (size_t i = 0; i < json_array_size(objects); i++)
            add_named(r, STEP_ALTERS_DATABASE,
                      json_object_get(json_array_get(objects, i), "String"), "sval");
    } else {
        return false;
    }
    return true;
}
