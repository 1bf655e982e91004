#include "base/replacement.h"

#include "base/signals.h"
#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_LINKS = 40, MOST_TRIES = 100 };

/* Keeps the first `kept` bytes of `path` and puts `name` after them. */
static bool set_tail(char *path, size_t kept, const char *name) {
    const size_t size = strlen(name) + 1;
    if (kept + size > TGI_MAX_PATH) {
        errno = ENAMETOOLONG;
        return false;
    }
    memcpy(path + kept, name, size);
    return true;
}

/* Unlike `realpath`, it also follows a link to a file that does not exist yet. */
static bool follow_links(char *path) {
    for (int links = 0; links < MOST_LINKS; links++) {
        char next[TGI_MAX_PATH + 1];
        const ssize_t length = readlink(path, next, TGI_MAX_PATH);
        if (length < 0)
            return true;
        next[length] = '\0';
        if (!set_tail(path, next[0] == '/' ? 0 : tgi_folder_length(path), next))
            return false;
    }
    errno = ELOOP;
    return false;
}

/* Caches such as Hugging Face's name a file by the hash of its contents, and link to it. */
static bool is_named_by_hash(const char *path) {
    const char *name = path + tgi_folder_length(path);
    const size_t digits = strspn(name, "0123456789abcdef");
    return !name[digits] && (digits == 40 || digits == 64);
}

static bool create_temporary(tgi_replacement *file, mode_t mode) {
    memcpy(file->temporary, file->target, strlen(file->target) + 1);
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        char name[64];
        snprintf(name, sizeof name, ".tgraph-%lx-%llx.tmp", (unsigned long)getpid(),
                 (unsigned long long)(tgi_seconds() * 1e9) + (unsigned)tries);
        if (!set_tail(file->temporary, tgi_folder_length(file->target), name))
            return false;
        file->descriptor = open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (file->descriptor >= 0 || errno != EEXIST)
            break;
    }
    return file->descriptor >= 0;
}

/* Some file systems have no owners or modes. The file then stays as private as it was made. */
static void copy_permissions(int descriptor, const struct stat *old) {
    const bool same_group = !fchown(descriptor, old->st_uid, old->st_gid) ||
                            !fchown(descriptor, (uid_t)-1, old->st_gid);
    const mode_t mode = old->st_mode & 0777;
    /* Another group gets only what everybody had. */
    fchmod(descriptor, same_group ? mode : mode & (0707 | (mode & 07) << 3));
}

bool tgi_replacement_start(tgi_replacement *file, const char *path, tg_error *err) {
    file->path = path;
    file->descriptor = -1;
    if (err->code)
        return false;
    if (!set_tail(file->target, 0, path) || !follow_links(file->target))
        return tgi_fail_errno("write", path, err);
    struct stat old;
    const bool exists = !stat(path, &old);
    if (exists && !S_ISREG(old.st_mode))
        return tg_fail(err, TG_ERROR_IO, "cannot write %s: it is not a regular file", path);
    if (exists && strcmp(file->target, path) != 0 && is_named_by_hash(file->target))
        return tg_fail(err, TG_ERROR_IO,
                       "cannot write %s: it links to a download in a cache, so choose another path",
                       path);
    /* Renaming would get past a file's write protection, so that is checked here. */
    const bool allowed =
        exists ? !faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) : errno == ENOENT && *path;
    if (!allowed || !create_temporary(file, exists ? 0600 : 0666))
        return tgi_fail_errno("write", path, err);
    if (exists)
        copy_permissions(file->descriptor, &old);
    return true;
}

bool tgi_replacement_write(tgi_replacement *file, const void *bytes, size_t size, tg_error *err) {
    for (size_t done = 0; done < size && !err->code;) {
        const unsigned held = tgi_hold_write_signals();
        const ssize_t written = write(file->descriptor, (const char *)bytes + done, size - done);
        tgi_release_write_signals(held, written < 0);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            tgi_fail_errno("write", file->path, err);
    }
    return !err->code;
}

/* Makes the rename last. Not every folder can be opened, nor every file system sync one. */
static void sync_folder(tgi_replacement *file, tg_error *err) {
    set_tail(file->temporary, tgi_folder_length(file->temporary), ".");
    const int folder = open(file->temporary, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return;
    if (fsync(folder) && errno != EINVAL && errno != ENOTSUP)
        tgi_fail_errno("sync the folder of", file->path, err);
    close(folder);
}

bool tgi_replacement_finish(tgi_replacement *file, tg_error *err) {
    if (file->descriptor < 0)
        return false;
    if (!err->code && fsync(file->descriptor))
        tgi_fail_errno("write", file->path, err);
    if (close(file->descriptor))
        tgi_fail_errno("write", file->path, err);
    file->descriptor = -1;
    if (!err->code && rename(file->temporary, file->target))
        tgi_fail_errno("replace", file->path, err);
    if (err->code)
        unlink(file->temporary);
    else
        sync_folder(file, err);
    return !err->code;
}
