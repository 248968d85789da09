/* main.c - pgproxyctl */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "ctl/ctl.h"

static struct invocation call;
static struct answer answer;

void
ctl_fail(int status, const char *format, ...)
{
    va_list args;

    fprintf(stderr, "%s: ", call.program);
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    if (status == EXIT_USAGE)
        fprintf(stderr, "Try \"%s --help\".\n", call.program);
    exit(status);
}

int
main(int argc, char **argv)
{
    arguments_parse(argc, argv, &call);
    pcp_client_run(&call, &answer);
    if (call.json)
        print_json(&answer);
    else if (call.as_pcp)
        print_as_pcp(&call, &answer);
    else
        print_tables(&call, &answer);
    if (fflush(stdout) != 0)
        ctl_fail(EXIT_FAILURE, "could not write the output: %s", strerror(errno));
    return EXIT_SUCCESS;
}
