/* Faults that would outlast a test are made in a child process. POSIX only. */
#ifndef TESTS_SAFETY_CHILD_H
#define TESTS_SAFETY_CHILD_H

#include "support/support.h"

#include <sys/wait.h>
#include <unistd.h>

/* Limits and permissions do not bind root. False if the user cannot be changed. */
static inline bool give_up_root(void) {
    enum { NOBODY = 65534 };
    return geteuid() != 0 || (!setgid(NOBODY) && !setuid(NOBODY));
}

/*
 * The error that `function` gives in a child, which has to end normally. The test is skipped for
 * TG_ERROR_UNSUPPORTED, by which `function` says that this system does not let it make the fault.
 */
static inline tg_error in_child(void (*function)(const void *context, tg_error *error),
                                const void *context) {
    tg_error error = {0};
    int ends[2], status = -1;
    assert_int_equal(pipe(ends), 0);
    fflush(NULL);
    const pid_t child = fork();
    if (!child) {
        function(context, &error);
        _exit(write(ends[1], &error, sizeof error) != sizeof error);
    }
    close(ends[1]);
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFSIGNALED(status))
        fail_msg("the child was ended by signal %d", WTERMSIG(status));
    assert_int_equal(read(ends[0], &error, sizeof error), sizeof error);
    close(ends[0]);
    if (error.code == TG_ERROR_UNSUPPORTED)
        skip();
    return error;
}

#endif
