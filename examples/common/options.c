#include "common/options.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void usage_error(const command *program, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", program->name);
    vfprintf(stderr, format, arguments);
    fprintf(stderr, "\nUsage: %s %s\nSee %s --help.\n", program->name, program->usage,
            program->name);
    va_end(arguments);
    exit(2);
}

static noreturn void show_help(const command *program) {
    printf("Usage: %s %s\n%s\n\n", program->name, program->usage, program->summary);
    for (const option *spec = program->options; spec->name; spec++)
        printf("  %s %-*s %s\n", spec->name, 16 - (int)strlen(spec->name),
               spec->value ? spec->value : "", spec->help);
    printf("  %-17s %s\n", "--help", "show this text");
    exit(0);
}

static const option *find_option(const command *program, const char *name, size_t length) {
    for (const option *spec = program->options; spec->name; spec++)
        if (strlen(spec->name) == length && !strncmp(spec->name, name, length))
            return spec;
    usage_error(program, "there is no option %.*s (text that starts with a dash goes after --)",
                (int)length, name);
}

static void set_option(const command *program, const option *spec, const char *value) {
    if (spec->text) {
        *spec->text = value;
        return;
    }
    char *end = NULL;
    const double number = strtod(value, &end);
    const bool in_range = number >= spec->min && number <= spec->max;
    if (end == value || *end || !in_range || (spec->integer && number != floor(number)))
        usage_error(program, "%s takes a %snumber from %.10g to %.10g, not '%s'", spec->name,
                    spec->integer ? "whole " : "", spec->min, spec->max, value);
    if (spec->integer)
        *spec->integer = (int)number;
    else
        *spec->number = number;
}

int parse_command_line(const command *program, int argc, char **argv) {
    int count = 0;
    bool options_ended = false;
    for (int i = 1; i < argc; i++) {
        char *word = argv[i];
        if (options_ended || word[0] != '-') {
            argv[count++] = word;
        } else if (!strcmp(word, "--")) {
            options_ended = true;
        } else if (!strcmp(word, "--help") || !strcmp(word, "-h")) {
            show_help(program);
        } else {
            const size_t length = strcspn(word, "=");
            const option *spec = find_option(program, word, length);
            if (spec->flag && word[length])
                usage_error(program, "%s takes no value", spec->name);
            else if (spec->flag)
                *spec->flag = true;
            else if (word[length] || i + 1 < argc)
                set_option(program, spec, word[length] ? word + length + 1 : argv[++i]);
            else
                usage_error(program, "%s needs a value", spec->name);
        }
    }
    return count;
}

int exit_status(const command *program, tg_error *err) {
    if (fflush(stdout) || ferror(stdout))
        tg_fail(err, TG_ERROR_IO, "cannot write the output");
    if (err->code)
        fprintf(stderr, "%s: %s\n", program->name, err->message);
    return err->code ? 1 : 0;
}
