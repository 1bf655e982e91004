/* The tables of commands and options, from which both the parser and the help are made. */
#include "request.h"
#include "system.h"
#include "text.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *const precision_names[] = {"default", "exact", "fast", "reference"};

enum {
    INSPECT = 1 << 0,
    RUN = 1 << 1,
    BENCH = 1 << 2,
    COMPARE = 1 << 3,
    QUANTIZE = 1 << 4,
    CONVERT = 1 << 5,
    DEVICES = 1 << 6,
    RUNNING = RUN | BENCH | COMPARE,
    OPENING = RUNNING | INSPECT | QUANTIZE | CONVERT,
};

typedef struct command {
    const char *name;
    unsigned bit;
    int operand_count;
    void (*perform)(request *job);
    const char *summary, *details;
} command;

static const char *const operand_names[] = {"", " FILE", " FILE DESTINATION"};

static const command commands[] = {
    {"inspect", INSPECT, 1, inspect_command, "Show a file's tensors, or its graph's ports and ops",
     ""},
    {"run", RUN, 1, run_command, "Run a graph once",
     "State starts as zeros. Without --output, it prints a summary of each output.\n"},
    {"bench", BENCH, 1, bench_command, "Time a graph",
     "Inputs that are not given are generated.\n"},
    {"compare", COMPARE, 1, compare_command,
     "Find the first node at which two devices or precisions part",
     "The baseline is the CPU at exact precision. If --device, --tier or --precision is\n"
     "given twice, the first is the baseline's. Inputs that are not given are generated.\n"},
    {"quantize", QUANTIZE, 2, quantize_command, "Quantize the weights of a tree or a graph",
     "A tree is written as safetensors or as a model folder, and a graph as a graph file.\n"},
    {"convert", CONVERT, 2, convert_command, "Write a file in another format",
     "DESTINATION may end in .npy for one tensor, or in .json for a pipeline. Else a tree is\n"
     "written as safetensors or as a model folder, and a graph as a graph file.\n"},
    {"devices", DEVICES, 0, devices_command, "List this machine's devices", ""},
};

/* In the order of `option_specs`, and above what else getopt_long returns. */
typedef enum option_id {
    OPTION_INPUT = 256,
    OPTION_OUTPUT,
    OPTION_SIZE,
    OPTION_RESOURCE,
    OPTION_DEVICE,
    OPTION_TIER,
    OPTION_PRECISION,
    OPTION_THREADS,
    OPTION_RUNS,
    OPTION_PROFILE,
    OPTION_TOLERANCE,
    OPTION_MODE,
    OPTION_BITS,
    OPTION_GROUP_SIZE,
    OPTION_SELECT,
    OPTION_WEIGHTS,
    OPTION_DTYPE,
    OPTION_NODES,
    OPTION_DOT,
    OPTION_JSON,
    OPTION_HELP,
} option_id;

typedef struct option_spec {
    const char *name, *value;
    unsigned commands;
    const char *help;
} option_spec;

static const option_spec option_specs[] = {
    {"input", "NAME=FILE.npy", OPENING, "an input's values, also as a sample for ONNX"},
    {"output", "DIR", RUN, "write each output to DIR/NAME.npy"},
    {"size", "SYMBOL=N", OPENING, "the size of a symbolic axis"},
    {"resource", "NAME=FILE", OPENING, "use FILE for a pipeline's resource"},
    {"device", "DEVICE", RUNNING, "cpu (default), or another that 'tgraph devices' lists"},
    {"tier", "TIER", RUNNING, "the highest CPU tier: portable, neon, avx2 or avx512"},
    {"precision", "PRECISION", RUNNING, "default, exact, fast or reference"},
    {"threads", "N", RUNNING, "CPU threads (default: all that may be used)"},
    {"runs", "N", BENCH, "timed runs (default: as many as fill a second)"},
    {"profile", NULL, BENCH, "time each node, with totals by op and by kernel"},
    {"tolerance", "X", COMPARE, "largest difference over largest value (default: 0.001)"},
    {"mode", "MODE", QUANTIZE, "affine (default), mxfp4, mxfp8 or nvfp4"},
    {"bits", "N", QUANTIZE, "for affine: 2, 3, 4 (default), 5, 6 or 8"},
    {"group-size", "N", QUANTIZE, "for affine: 32, 64 (default) or 128"},
    {"select", "PATTERN", QUANTIZE | CONVERT, "only these paths, such as '**.mlp|lm_head'"},
    {"weights", NULL, INSPECT | CONVERT, "take a graph's weights, as a tree"},
    {"dtype", "DTYPE", CONVERT, "convert float parameters to f16, bf16, f32 or f64"},
    {"nodes", NULL, INSPECT, "list a graph's nodes too"},
    {"dot", NULL, INSPECT, "print Graphviz's DOT"},
    {"json", NULL, RUNNING | INSPECT | QUANTIZE | DEVICES, "print JSON"},
    {"help", NULL, OPENING | DEVICES, "show this help"},
};
_Static_assert(COUNT(option_specs) == OPTION_HELP - OPTION_INPUT + 1, "a row for each option");

static void print_overview(void) {
    puts("Usage: tgraph COMMAND [OPTION]... [FILE]...\n"
         "Works on safetensors, model folders, GGUF, .npy, ONNX, graph files and pipelines.\n");
    for (size_t i = 0; i < COUNT(commands); i++)
        printf("  %-10s %s\n", commands[i].name, commands[i].summary);
    puts("\n  --help     show this help, or after a command its own\n"
         "  --version  show the version\n\n"
         "Exit status: 0 success, 1 compare found a difference, 2 wrong usage, 3 cannot read or\n"
         "write, 4 broken file, 5 not supported, 6 unfit inputs, 7 no device or memory.");
}

static void print_help(request *job, const command *chosen) {
    printf("Usage: tgraph %s [OPTION]...%s\n%s.\n%s\n", chosen->name,
           operand_names[chosen->operand_count], chosen->summary, chosen->details);
    for (const option_spec *spec = option_specs; spec < option_specs + COUNT(option_specs); spec++)
        if (spec->commands & chosen->bit)
            print_line(job, "  --%-21s %s",
                       text_of(job, "%s %s", spec->name, spec->value ? spec->value : ""),
                       spec->help);
}

typedef struct parser {
    request *job;
    const command *command;
    const option_spec *spec; /* of the option being read */
    int operand_count, size_count;
} parser;

static void refuse(const parser *p, const char *problem) {
    tg_fail(p->job->err, TG_ERROR_ARGUMENT, "%s (see 'tgraph %s%s--help')", problem,
            p->command ? p->command->name : "", p->command ? " " : "");
}

static void refuse_value(const parser *p, const char *wanted, const char *value) {
    refuse(p, text_of(p->job, "--%s takes %s, not \"%.300s\"", p->spec->name, wanted, value));
}

static int64_t read_integer(const parser *p, const char *text, int64_t least, int64_t most) {
    char *end = NULL;
    errno = 0;
    const long long value = strtoll(text, &end, 10);
    if (errno || end == text || *end || value < least || value > most)
        refuse_value(p, text_of(p->job, "a whole number from %" PRId64 " to %" PRId64, least, most),
                     text);
    return value;
}

static double read_tolerance(const parser *p, const char *text) {
    char *end = NULL;
    const double value = strtod(text, &end);
    if (end == text || *end || !isfinite(value) || value < 0)
        refuse_value(p, "a number of 0 or more", text);
    return value;
}

static setting split_at(const parser *p, const char *text, const char *sign) {
    if (!sign || !sign[1]) {
        refuse_value(p, p->spec->value, text);
        return (setting){"", ""};
    }
    return (setting){text_of(p->job, "%.*s", (int)(sign - text), text), sign + 1};
}

static void refuse_repeat(const parser *p, const char *earlier, const char *name) {
    if (!strcmp(earlier, name))
        refuse(p, text_of(p->job, "--%s names \"%.300s\" twice", p->spec->name, name));
}

/* Both the name and the path may hold an equals sign. */
static void add_file(const parser *p, setting_list *list, const char *text) {
    const char *sign = strchr(text, '=');
    while (sign && !path_exists(sign + 1))
        sign = strchr(sign + 1, '=');
    const setting file = split_at(p, text, sign ? sign : strchr(text, '='));
    for (int i = 0; i < list->count; i++)
        refuse_repeat(p, list->items[i].name, file.name);
    list->items[list->count++] = file;
}

static void add_size(parser *p, const char *text) {
    const setting size = split_at(p, text, strrchr(text, '='));
    for (int i = 0; i < p->size_count; i++)
        refuse_repeat(p, p->job->sizes[i].symbol, size.name);
    p->job->sizes[p->size_count++] =
        (tg_symbol_size){size.name, read_integer(p, size.value, 0, INT64_MAX)};
}

static const char *read_precision(const parser *p, const char *text) {
    for (size_t i = 0; i < COUNT(precision_names); i++)
        if (!strcmp(precision_names[i], text))
            return precision_names[i];
    refuse_value(p, p->spec->help, text);
    return NULL;
}

static tg_quant_mode read_mode(const parser *p, const char *text) {
    for (tg_quant_mode mode = 0; tg_quant_mode_name(mode); mode++)
        if (!strcmp(tg_quant_mode_name(mode), text))
            return mode;
    refuse_value(p, p->spec->help, text);
    return 0;
}

static tg_dtype read_dtype(const parser *p, const char *text) {
    for (tg_dtype dtype = TG_F16; dtype <= TG_F64; dtype++)
        if (!strcmp(tg_dtype_name(dtype), text))
            return dtype;
    refuse_value(p, "f16, bf16, f32 or f64", text);
    return TG_NO_DTYPE;
}

/* Only `compare` has two sides. */
static void set_side(const parser *p, const char **own, const char **baseline, const char *value) {
    if (p->command->bit == COMPARE ? *baseline : *own)
        refuse(p, text_of(p->job, "--%s is given too many times", p->spec->name));
    *baseline = *own;
    *own = value;
}

static void take_option(parser *p, option_id id, const char *value) {
    request *job = p->job;
    p->spec = &option_specs[id - OPTION_INPUT];
    if (p->spec->value && !*value)
        refuse_value(p, p->spec->value, value);
    else if (id == OPTION_INPUT || id == OPTION_RESOURCE)
        add_file(p, id == OPTION_INPUT ? &job->inputs : &job->resources, value);
    else if (id == OPTION_OUTPUT)
        job->destination = value;
    else if (id == OPTION_SIZE)
        add_size(p, value);
    else if (id == OPTION_DEVICE)
        set_side(p, &job->target.device, &job->baseline.device, value);
    else if (id == OPTION_TIER)
        set_side(p, &job->target.tier, &job->baseline.tier, value);
    else if (id == OPTION_PRECISION)
        set_side(p, &job->target.precision, &job->baseline.precision, read_precision(p, value));
    else if (id == OPTION_THREADS)
        job->threads = (int)read_integer(p, value, 1, 1024);
    else if (id == OPTION_RUNS)
        job->runs = (int)read_integer(p, value, 1, 100000000);
    else if (id == OPTION_TOLERANCE)
        job->tolerance = read_tolerance(p, value);
    else if (id == OPTION_MODE)
        job->quant.mode = read_mode(p, value);
    else if (id == OPTION_BITS)
        job->quant.bits = (int)read_integer(p, value, 2, 8);
    else if (id == OPTION_GROUP_SIZE)
        job->quant.group_size = (int)read_integer(p, value, 16, 128);
    else if (id == OPTION_SELECT)
        job->pattern = job->pattern ? text_of(job, "%s|%s", job->pattern, value) : value;
    else if (id == OPTION_DTYPE)
        job->dtype = read_dtype(p, value);
    job->profile |= id == OPTION_PROFILE;
    job->weights |= id == OPTION_WEIGHTS;
    job->nodes |= id == OPTION_NODES;
    job->dot |= id == OPTION_DOT;
    job->json |= id == OPTION_JSON;
}

static void take_operand(parser *p, const char *text) {
    if (p->operand_count == p->command->operand_count || !*text)
        refuse(p, text_of(p->job, "%s did not expect \"%.300s\"", p->command->name, text));
    else
        *(p->operand_count++ ? &p->job->destination : &p->job->path) = text;
}

/* `argv` starts at the command's name. False if the help was asked for. */
static bool take_arguments(parser *p, int argc, char **argv) {
    struct option known[COUNT(option_specs) + 1] = {0};
    for (size_t i = 0, count = 0; i < COUNT(option_specs); i++)
        if (option_specs[i].commands & p->command->bit)
            known[count++] = (struct option){
                option_specs[i].name, option_specs[i].value ? required_argument : no_argument, NULL,
                OPTION_INPUT + (int)i};
    opterr = 0;
    while (!p->job->err->code) {
        const char *word = argv[optind];
        const int id = getopt_long(argc, argv, "-:h", known, NULL);
        if (id == -1)
            break;
        if (id == 'h' || id == OPTION_HELP)
            return false;
        if (id == ':')
            refuse(p, text_of(p->job, "%s needs a value", word));
        else if (id == '?')
            refuse(p, text_of(p->job, "%s has no option %.300s", p->command->name, word));
        else if (id == 1)
            take_operand(p, optarg);
        else
            take_option(p, (option_id)id, optarg);
    }
    while (optind < argc)
        take_operand(p, argv[optind++]);
    return true;
}

static void parse_command(parser *p, int argc, char **argv) {
    request *job = p->job;
    const size_t most = (size_t)argc;
    job->inputs.items = tg_arena_alloc(job->arena, most * sizeof(setting), job->err);
    job->resources.items = tg_arena_alloc(job->arena, most * sizeof(setting), job->err);
    job->sizes = tg_arena_alloc(job->arena, most * sizeof *job->sizes, job->err);
    job->tolerance = 1e-3;
    if (!take_arguments(p, argc, argv))
        print_help(job, p->command);
    else if (p->operand_count < p->command->operand_count)
        refuse(p, text_of(job, "%s needs%s", p->command->name,
                          operand_names[p->command->operand_count]));
    else if (job->json && job->dot)
        refuse(p, "--json and --dot exclude each other");
    else
        job->command = p->command->perform;
}

void parse_command_line(request *job, int argc, char **argv) {
    parser p = {job};
    const char *word = argc > 1 ? argv[1] : "";
    for (size_t i = 0; i < COUNT(commands); i++)
        if (!strcmp(commands[i].name, word))
            p.command = &commands[i];
    if (p.command)
        parse_command(&p, argc - 1, argv + 1);
    else if (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help"))
        print_overview();
    else if (!strcmp(word, "--version"))
        printf("tgraph %s\n", tg_version());
    else
        refuse(&p, *word ? text_of(job, "there is no command %.300s", word) : "name a command");
}
