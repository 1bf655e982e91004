/* Writing and replacing files. */
#include "base/os.h"
#include "base/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum { MOST_LINKS = 40 };

/* Unlike `realpath`, it also follows a link to a file that does not exist yet. */
bool tgi_os_follow_links(const char *path, char target[TGI_MAX_PATH]) {
    char next[TGI_MAX_PATH + 1];
    size_t kept = 0;
    for (int links = 0; links < MOST_LINKS; links++) {
        const size_t size = strlen(path) + 1;
        if (kept + size > TGI_MAX_PATH) {
            errno = ENAMETOOLONG;
            return false;
        }
        memcpy(target + kept, path, size);
        const ssize_t length = readlink(target, next, TGI_MAX_PATH);
        if (length < 0)
            return true;
        next[length] = '\0';
        kept = next[0] == '/' ? 0 : tgi_folder_length(target);
        path = next;
    }
    errno = ELOOP;
    return false;
}

/* Some file systems have no owners or modes. The file then stays as private as it was made. */
static void copy_permissions(int descriptor, const struct stat *old) {
    const bool same_group = !fchown(descriptor, old->st_uid, old->st_gid) ||
                            !fchown(descriptor, (uid_t)-1, old->st_gid);
    const mode_t mode = old->st_mode & 0777;
    /* Another group gets only what everybody had. */
    fchmod(descriptor, same_group ? mode : mode & (0707 | (mode & 07) << 3));
}

int tgi_os_create(const char *path, const char *old) {
    struct stat status;
    /* Renaming would get past a file's write protection, so that is checked here. */
    if (old && (stat(old, &status) || faccessat(AT_FDCWD, old, W_OK, AT_EACCESS)))
        return -1;
    const int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old ? 0600 : 0666);
    if (old && descriptor >= 0)
        copy_permissions(descriptor, &status);
    return descriptor;
}

int64_t tgi_os_write(int descriptor, const void *bytes, size_t size) {
    const unsigned held = tgi_hold_write_signals();
    const ssize_t written = write(descriptor, bytes, tgi_os_transfer_size(size));
    tgi_release_write_signals(held, written < 0);
    return written < 0 && errno == EINTR ? 0 : written;
}

bool tgi_os_sync(int descriptor) {
#ifdef F_FULLFSYNC
    /* On macOS, `fsync` leaves the bytes in the drive's cache. Not every file system has this. */
    if (!fcntl(descriptor, F_FULLFSYNC))
        return true;
#endif
    return !fsync(descriptor);
}

bool tgi_os_rename(const char *from, const char *to) {
    return !rename(from, to);
}

/* Not every folder can be opened, nor every file system sync one. */
bool tgi_os_sync_folder(const char *path) {
    const int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return true;
    const bool synced = tgi_os_sync(folder) || errno == EINVAL || errno == ENOTSUP;
    close(folder);
    return synced;
}

void tgi_os_remove(const char *path) {
    unlink(path);
}
