/* load.h - putting a configuration in force, in the supervisor and then in the other processes */
#pragma once

#include "config/config.h"
#include "config/problems.h"

/* Sets conf even when it returns false, so that a daemon can be stopped despite a bad file. */
MUST_CHECK bool config_load(const char *path, struct problems *problems);

/* Before forking: maps the memory through which reloads reach the other processes. */
void config_share(void);

/* For the supervisor: reads the files again. On failure nothing changes. */
MUST_CHECK bool config_reload(struct problems *problems);

struct discovered_node;

/*
 * For the supervisor: builds the configuration again with these Patroni members as its nodes. It
 * reads no file, so edits that have not been reloaded stay out. Returns whether conf was replaced.
 */
bool config_set_discovered(const struct discovered_node *nodes, size_t count,
                           struct problems *problems);

/* For the others: takes up the supervisor's last reload. Returns whether conf was replaced. */
bool config_refresh(void);
