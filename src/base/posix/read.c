/* Finding and reading files. */
#undef _GNU_SOURCE              /* for the POSIX strerror_r */
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#ifdef __APPLE__
#define _DARWIN_C_SOURCE // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#define st_mtim st_mtimespec
#endif

#include "base/os.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

bool tgi_os_fail(const char *action, const char *path, tg_error *err) {
    const int number = errno;
    char reason[128] = "";
    strerror_r(number, reason, sizeof reason);
    return tg_fail(err, number == ENOENT ? TG_ERROR_NOT_FOUND : TG_ERROR_IO, "cannot %s %s: %s",
                   action, path, reason);
}

static tgi_path_kind kind_of(const struct stat *status) {
    return S_ISREG(status->st_mode)   ? TGI_PATH_FILE
           : S_ISDIR(status->st_mode) ? TGI_PATH_FOLDER
                                      : TGI_PATH_SPECIAL;
}

tgi_path_kind tgi_os_kind(const char *path) {
    struct stat status;
    if (!stat(path, &status))
        return kind_of(&status);
    return errno == ENOENT && *path ? TGI_PATH_ABSENT : TGI_PATH_UNREACHABLE;
}

/* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
int tgi_os_open(const char *path) {
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

tgi_path_kind tgi_os_status(tgi_file *file) {
    struct stat status;
    if (fstat(file->descriptor, &status))
        return TGI_PATH_UNREACHABLE;
    file->size = (uint64_t)status.st_size;
    file->modified =
        (uint64_t)status.st_mtim.tv_sec * 1000000000U + (uint64_t)status.st_mtim.tv_nsec;
    return kind_of(&status);
}

int64_t tgi_os_read(int descriptor, uint64_t offset, void *to, size_t size) {
    ssize_t got = 0;
    do
        got = pread(descriptor, to, tgi_os_transfer_size(size), (off_t)offset);
    while (got < 0 && errno == EINTR);
    return got;
}

bool tgi_os_close(int descriptor) {
    return !close(descriptor);
}

const char *tgi_file_map(const tgi_file *file, tg_error *err) {
    const void *bytes = mmap(NULL, (size_t)file->size, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
    if (bytes != MAP_FAILED) // NOLINT(performance-no-int-to-ptr)
        return bytes;
    tgi_os_fail("map", file->path, err);
    return NULL;
}

void tgi_file_unmap(const tgi_file *file, const char *bytes) {
    if (bytes)
        munmap((void *)bytes, (size_t)file->size);
}

char *tgi_absolute_path(tgi_pool *pool, const char *file, const char *path, tg_error *err) {
    char current[4096] = "";
    const bool is_relative = *path != '/' && *file != '/';
    if (is_relative && !getcwd(current, sizeof current))
        tgi_os_fail("find the folder of", path, err);
    return tgi_pool_format(pool, err, "%s%s%.*s%s", current, current[1] ? "/" : "",
                           *path == '/' ? 0 : (int)tgi_folder_length(file), file, path);
}

size_t tgi_folder_find(tgi_pool *pool, const char *folder, const char *suffix, const char **name,
                       tg_error *err) {
    DIR *listing = opendir(folder);
    if (!listing)
        return tgi_os_fail("list", folder, err);
    size_t count = 0;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        if (entry->d_name[0] != '.' && tgi_has_suffix(entry->d_name, suffix) && !count++)
            *name = tgi_pool_string(pool, entry->d_name, err);
    closedir(listing);
    return err->code ? 0 : count;
}
