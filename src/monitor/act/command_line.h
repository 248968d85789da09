/* command_line.h - a command's text, with its placeholders filled in */
#pragma once

#include "base/buf.h"
#include "monitor/decide/state.h"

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
