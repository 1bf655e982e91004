/* The command line, parsed, and the commands that carry it out. */
#ifndef CLI_REQUEST_H
#define CLI_REQUEST_H

#include <tgraph/tgraph.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* NAME=VALUE */
typedef struct setting {
    const char *name, *value;
} setting;

typedef struct setting_list {
    setting *items;
    int count;
} setting_list;

/* Where and how a graph is run. */
typedef struct target {
    const char *device, *tier;
    const char *precision; /* one of `precision_names` */
} target;

/* By tg_precision, and then "reference". */
enum { REFERENCE_KERNELS = TG_PRECISION_FAST + 1 };
extern const char *const precision_names[REFERENCE_KERNELS + 1];

/* Functions that take a request do nothing once its error is set, as the library's do. */
typedef struct request {
    tg_arena *arena; /* owns all that a command makes */
    tg_error *err;
    void (*command)(struct request *job); /* NULL if the help or the version was asked for */

    const char *path, *destination;
    setting_list inputs, resources;
    tg_symbol_size *sizes; /* ends with a zeroed entry */
    target target, baseline;
    int threads, runs;
    double tolerance;
    tg_quant quant;
    tg_dtype dtype;
    const char *pattern;
    bool json, dot, nodes, profile, weights;

    bool differs; /* what `compare` found */
} request;

void parse_command_line(request *job, int argc, char **argv);

void inspect_command(request *job);
void run_command(request *job);
void bench_command(request *job);
void compare_command(request *job);
void quantize_command(request *job);
void convert_command(request *job);
void devices_command(request *job);

#endif
