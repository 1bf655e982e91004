/* What is built on system_posix.c or system_windows.c. */
#include "system.h"

#include "text.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

/* File systems take 255 bytes, and the rest is for a number and an extension. */
enum { LONGEST_NAME = 240 };

bool is_separator(char c) {
    return c && strchr(separators, c);
}

bool has_suffix(const char *path, const char *suffix) {
    const size_t length = strlen(path);
    return length >= strlen(suffix) && !strcasecmp(path + length - strlen(suffix), suffix);
}

const char *folder_of(request *job, const char *path) {
    size_t length = strlen(path);
    while (length && !is_separator(path[length - 1]))
        length--;
    return length ? text_of(job, "%.*s", (int)length, path) : ".";
}

const char *join_path(request *job, const char *folder, const char *name) {
    const bool is_closed = *folder && is_separator(folder[strlen(folder) - 1]);
    return text_of(job, "%s%s%s", folder, is_closed ? "" : "/", name);
}

void make_folders(request *job, const char *path) {
    /* A folder further down undoes a failure: on Windows, \\host is none, but \\host\share is. */
    tg_error first_failure = {0};
    for (size_t length = 1; length <= strlen(path); length++) {
        if (path[length] && !is_separator(path[length]))
            continue;
        const char *folder = text_of(job, "%.*s", (int)length, path);
        if (job->err->code || make_folder(folder))
            continue;
        const int cause = errno == EEXIST ? ENOTDIR : errno;
        if (!is_folder(folder))
            tg_fail(&first_failure, TG_ERROR_IO, "cannot make the folder %s: %s", folder,
                    strerror(cause));
        else
            first_failure.code = TG_OK;
    }
    if (first_failure.code)
        tg_fail(job->err, first_failure.code, "%s", first_failure.message);
}

/* Some file systems give every file the number 0. */
bool is_same_file(file_identity a, file_identity b) {
    return a.path && b.path && a.device == b.device && a.inode == b.inode &&
           (a.inode || !strcasecmp(a.path, b.path));
}

const char *plain_file_name(request *job, const char *name) {
    char plain[LONGEST_NAME + 1];
    size_t length = 0;
    if (!*name || names_a_device(name))
        plain[length++] = '_';
    while (*name) {
        /* A leading dot would hide the file. */
        const bool is_unfit = strchr(not_in_names, *name) || (!length && *name == '.');
        const size_t size = is_unfit ? 0 : printable_length(name);
        const size_t step = size ? size : 1;
        if (length + step > LONGEST_NAME)
            break;
        memcpy(plain + length, size ? name : "_", step);
        length += step;
        name += step;
    }
    return text_of(job, "%.*s", (int)length, plain);
}
