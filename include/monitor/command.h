/* command.h - failover_command and its kin: one at a time, in order, each at most once */
#pragma once

#include "base/buf.h"
#include "monitor/topology.h"

#define COMMAND_VARIABLES 5

/* A command line, and the "NAME=value" strings that it needs in its environment. */
struct command_line {
    struct buf text;
    struct buf variables[COMMAND_VARIABLES];
};

/*
 * Fills in Pgpool-II's placeholders. A value that the shell might read as anything but text is
 * not put in the line at all: the line refers to a variable that holds it.
 */
void command_line_build(struct command_line *line, const char *pattern, const struct job *job,
                        const struct config *config);
void command_line_free(struct command_line *line);

/* Before forking. */
void commands_create(void);
void commands_start(void);
/* Starts the topology's first job, if it is time to. */
void commands_advance(void);
void commands_stop(void);
