#include "harness.h"

#include <dirent.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int count_entries(const char *folder) {
    DIR *entries = opendir(folder);
    int count = -2;
    while (entries && readdir(entries))
        count++;
    if (entries)
        closedir(entries);
    return count;
}

pid_t start_tgraph(const char *const *words, int out) {
    extern char **environ; /* NOLINT(readability-redundant-declaration): only glibc has it */
    const char *program = getenv("TGRAPH");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    const int flags = O_WRONLY | O_CREAT | O_TRUNC;
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "stdout", flags, 0600);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "stderr", flags, 0600);
    if (out == CLOSED)
        posix_spawn_file_actions_addclose(&actions, STDOUT_FILENO);
    else if (out != CAPTURED)
        posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
    pid_t child = 0;
    if (!program || posix_spawn(&child, program, &actions, NULL, (char *const *)words, environ))
        fail_msg("cannot start the program that TGRAPH names");
    posix_spawn_file_actions_destroy(&actions);
    return child;
}

int wait_for_tgraph(pid_t child) {
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}
