/* roles.h - statement.c's readers for commands on roles and databases. Each adds their steps. */
#pragma once

#include "sql/tree.h"

enum sql_kind read_create_database(struct tree_reader *r, json_t *node);
enum sql_kind read_drop_database(struct tree_reader *r, json_t *node);
enum sql_kind read_alter_database(struct tree_reader *r, json_t *node);
enum sql_kind read_event_trigger(struct tree_reader *r, json_t *node);
enum sql_kind read_create_role(struct tree_reader *r, json_t *node);
enum sql_kind read_alter_role(struct tree_reader *r, json_t *node);
enum sql_kind read_defaults(struct tree_reader *r, json_t *node); /* ALTER ROLE SET, ALTER SYSTEM */
enum sql_kind read_drop_role(struct tree_reader *r, json_t *node);
enum sql_kind read_membership(struct tree_reader *r, json_t *node);
enum sql_kind read_owned(struct tree_reader *r, json_t *node); /* DROP OWNED, REASSIGN OWNED */
/* RENAME, OWNER TO, GRANT or REVOKE. Returns false if its object is of another type. */
bool read_role_or_database(struct tree_reader *r, json_t *node);
