/* Compiles Metal source for the CPU with clang, and runs a group's threads as coroutines. */
#include "gpu/metal_mock.h"

#include "tensor/dtype.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#define COMPILE                                                                                    \
    "'" MOCK_CLANG "' -x clcpp -cl-no-stdinc -nostdinc -I'" MOCK_INCLUDE "' -ffp-contract=off "    \
    "-Xclang -cl-ext=-cl_khr_fp64 -Werror -Wno-unknown-attributes "                                \
    "-Wno-duplicate-decl-specifier -Wno-tautological-compare "

/* Metal refuses a pointer with no address space, which clang takes as generic. */
static const char script[] =
    "cd '%s' && " COMPILE "-fPIC -shared -nostdlib -o kernels.so source 2>&1 && "
    "! " COMPILE "-fsyntax-only -Xclang -ast-dump source | "
    "grep -E '(VarDecl|FieldDecl|CStyleCastExpr) .*__generic[^&]*[*]'";

static void *build(const char *source, char *log, size_t log_size) {
    char folder[] = "/tmp/tgraph-metal-XXXXXX", text[64], binary[64], command[sizeof script + 64];
    mock_require(mkdtemp(folder), "there is a folder to compile in");
    snprintf(text, sizeof text, "%s/source", folder);
    snprintf(binary, sizeof binary, "%s/kernels.so", folder);
    snprintf(command, sizeof command, script, folder);
    FILE *file = fopen(text, "w");
    mock_require(file && fputs(source, file) >= 0 && !fclose(file), "the source can be written");
    FILE *output = popen(command, "r"); /* NOLINT(cert-env33-c): the command is our own */
    mock_require(output, "clang starts");
    log[fread(log, 1, log_size - 1, output)] = 0;
    const bool has_compiled = !pclose(output);
    /* Kernels call the functions below. */
    dlopen("libtgraph-metal-mock.so", RTLD_NOW | RTLD_GLOBAL);
    void *library = has_compiled ? dlopen(binary, RTLD_NOW) : NULL;
    mock_require(library || !has_compiled, dlerror());
    unlink(text);
    unlink(binary);
    rmdir(folder);
    return library;
}

void *mock_compile(const char *source, char *log, size_t log_size) {
    static struct known {
        struct known *next;
        void *library;
        char source[];
    } * all;
    for (const struct known *known = all; known; known = known->next)
        if (!strcmp(known->source, source))
            return known->library;
    void *library = build(source, log, log_size);
    const size_t size = strlen(source) + 1;
    struct known *known = library ? malloc(sizeof *known + size) : NULL;
    if (known) {
        *known = (struct known){all, library};
        memcpy(known->source, source, size);
        all = known;
    }
    return library;
}

enum { STACK_SIZE = 65536 };

/* The mock's lock guards this. */
static struct {
    mock_kernel *kernel;
    const void *arguments;
    uint32_t group, thread, ended;
    bool has_stacks, has_barriers;
    jmp_buf scheduler, threads[MOCK_GROUP_SIZE];
    _Alignas(64) char stacks[MOCK_GROUP_SIZE][STACK_SIZE];
} now;

/* swapcontext would make a system call each time. */
static void switch_stacks(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from))
        _longjmp(to, 1);
}

void mock_barrier(void);
float mock_widen(uint16_t bits);
uint16_t mock_narrow(float value);

void mock_barrier(void) {
    mock_require(now.has_barriers, "all threads of a group reach a barrier, or none");
    switch_stacks(now.threads[now.thread], now.scheduler);
}

float mock_widen(uint16_t bits) {
    return tgi_f16_to_f32(bits);
}

uint16_t mock_narrow(float value) {
    return tgi_f32_to_f16(value);
}

static void run_thread(void) {
    now.kernel(now.arguments, now.group, now.thread);
    now.ended++;
}

static void serve(void) {
    for (;;) {
        switch_stacks(now.threads[now.thread], now.scheduler);
        run_thread();
    }
}

static void make_stack(void) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = now.stacks[now.thread], .ss_size = STACK_SIZE};
    makecontext(&context, serve, 0);
    if (!_setjmp(now.scheduler))
        setcontext(&context);
}

static void resume_thread(void) {
    switch_stacks(now.scheduler, now.threads[now.thread]);
}

/* If the first thread meets no barrier, the others are plain calls. */
static void run_group(void) {
    now.thread = now.ended = 0;
    now.has_barriers = true;
    resume_thread();
    now.has_barriers = !now.ended;
    for (now.thread = 1; now.thread < MOCK_GROUP_SIZE; now.thread++)
        (now.has_barriers ? resume_thread : run_thread)();
    while (!now.ended)
        for (now.thread = 0; now.thread < MOCK_GROUP_SIZE; now.thread++)
            resume_thread();
    mock_require(now.ended == MOCK_GROUP_SIZE, "all threads of a group reach a barrier, or none");
}

void mock_run(mock_kernel *kernel, const void *arguments, uint32_t groups) {
    for (now.thread = 0; !now.has_stacks && now.thread < MOCK_GROUP_SIZE; now.thread++)
        make_stack();
    now.has_stacks = true;
    now.kernel = kernel;
    now.arguments = arguments;
    for (now.group = 0; now.group < groups; now.group++)
        run_group();
}
