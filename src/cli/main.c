#include "request.h"
#include "system.h"
#include "text.h"

#include <errno.h>
#include <string.h>

enum {
    STATUS_DIFFERS = 1,
    STATUS_USAGE,
    STATUS_FILE,
    STATUS_BROKEN,
    STATUS_UNSUPPORTED,
    STATUS_INPUTS,
    STATUS_RESOURCES,
};

static int status_of(tg_code code) {
    switch (code) {
    case TG_ERROR_ARGUMENT:
        return STATUS_USAGE;
    case TG_ERROR_NOT_FOUND:
    case TG_ERROR_IO:
        return STATUS_FILE;
    case TG_ERROR_FORMAT:
    case TG_ERROR_LIMIT:
        return STATUS_BROKEN;
    case TG_ERROR_UNSUPPORTED:
        return STATUS_UNSUPPORTED;
    case TG_ERROR_SHAPE:
    case TG_ERROR_INDEX:
        return STATUS_INPUTS;
    default:
        return STATUS_RESOURCES;
    }
}

int main(int argc, char **argv) {
    argv = prepare_process(argv);
    for (argc = 0; argv[argc];)
        argc++;
    tg_error err = {0};
    request job = {.arena = tg_arena_new(NULL, &err), .err = &err};
    parse_command_line(&job, argc, argv);
    if (!err.code && job.command)
        job.command(&job);
    errno = 0;
    if (fflush(stdout) || ferror(stdout))
        tg_fail(&err, TG_ERROR_IO, "cannot write to standard output%s%s", errno ? ": " : "",
                errno ? strerror(errno) : "");
    tg_arena_free(job.arena);
    if (!err.code)
        return job.differs ? STATUS_DIFFERS : 0;
    say("%s", err.message);
    return status_of(err.code);
}
