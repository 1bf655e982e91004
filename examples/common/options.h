/* Command lines. */
#ifndef EXAMPLES_OPTIONS_H
#define EXAMPLES_OPTIONS_H

#include <stdnoreturn.h>
#include <tgraph/base.h>

/* `--name VALUE` or `--name=VALUE`. One of the four pointers is set, and holds the default. */
typedef struct option {
    const char *name;
    const char *value; /* what the help calls the value */
    const char *help;
    bool *flag;
    const char **text;
    int *integer;
    double *number;
    double min, max; /* of an integer or a number */
} option;

typedef struct command {
    const char *name;
    const char *usage;
    const char *summary;
    const option *options; /* ends with a zeroed entry */
} command;

/*
 * Reads the options, moves the other arguments to the front of `argv`, and returns their number.
 * It exits after `--help` or a mistake.
 */
int parse_command_line(const command *program, int argc, char **argv);

/* Reports a mistake in the command line and exits with status 2. */
noreturn void usage_error(const command *program, const char *format, ...) TG_PRINTF(2, 3);

/* What `main` returns: 1, with a message, if `err` is set or the output was not written. */
int exit_status(const command *program, tg_error *err);

#endif
