#include "support.h"

#include "base/os.h"
#include "base/windows/path.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static wchar_t *widened(const char *path) {
    static wchar_t wide[TGI_WIDE_SIZE];
    assert_true(tgi_wide_path(path, wide));
    return wide;
}

static char scratch_folder[1024];

/* `path` has room to grow, and is put back. */
static void remove_tree(wchar_t *path) {
    wchar_t *end = path + wcslen(path);
    wcscpy(end, L"\\*");
    struct _wfinddata_t entry;
    const intptr_t listing = _wfindfirst(path, &entry);
    for (bool more = listing != -1; more; more = !_wfindnext(listing, &entry)) {
        wcscpy(end + 1, entry.name);
        if (!(entry.attrib & _A_SUBDIR))
            _wremove(path);
        else if (wcscmp(entry.name, L".") != 0 && wcscmp(entry.name, L"..") != 0)
            remove_tree(path);
    }
    if (listing != -1)
        _findclose(listing);
    *end = 0;
    _wrmdir(path);
}

static void remove_scratch_folder(void) {
    SetCurrentDirectoryW(L"\\"); /* the current folder cannot be removed */
    remove_tree(widened(scratch_folder));
}

/* No code page has all these letters, so every test of a file fails unless it goes by UTF-8. */
const char *make_scratch_folder(void) {
    wchar_t wide[MAX_PATH + 1];
    char parent[3 * MAX_PATH];
    uint64_t tag = 0;
    assert_true(GetTempPathW(COUNT(wide), wide) && tgi_narrow(wide, parent, sizeof parent));
    assert_true(tgi_entropy(&tag, sizeof tag));
    for (char *slash = strchr(parent, '\\'); slash; slash = strchr(slash, '\\'))
        *slash = '/';
    snprintf(scratch_folder, sizeof scratch_folder, "%stgraph тест é試-%" PRIx64, parent, tag);
    assert_int_equal(windows_mkdir(scratch_folder), 0);
    atexit(remove_scratch_folder);
    return scratch_folder;
}

void skip_without_posix(void **state) {
    (void)state;
    print_message("This needs POSIX.\n");
    skip();
}

int symlink(const char *target, const char *path) {
    (void)target, (void)path;
    skip_without_posix(NULL);
    return -1;
}

FILE *windows_fopen(const char *path, const char *mode) {
    wchar_t wide_mode[8] = {0};
    mbstowcs(wide_mode, mode, COUNT(wide_mode) - 1);
    FILE *file = _wfopen(widened(path), wide_mode);
    /* Tests write a name again while an earlier load still maps it, which Windows refuses. */
    static int moved;
    char aside[TGI_WIDE_SIZE];
    if (file || _doserrno != ERROR_USER_MAPPED_FILE || *mode != 'w')
        return file;
    snprintf(aside, sizeof aside, "%s/.mapped-%d", scratch_folder, moved++);
    assert_true(tgi_os_rename(path, aside));
    return _wfopen(widened(path), wide_mode);
}

int windows_access(const char *path, int mode) {
    return _waccess(widened(path), mode);
}

int windows_chdir(const char *path) {
    wchar_t full[TGI_WIDE_SIZE];
    return tgi_full_path(path, full) ? _wchdir(full) : -1;
}

int windows_mkdir(const char *path) {
    return _wmkdir(widened(path));
}

int windows_remove(const char *path) {
    return _wremove(widened(path)) ? _wrmdir(widened(path)) : 0;
}

int windows_truncate(const char *path, long long size) {
    const int descriptor = _wopen(widened(path), _O_WRONLY);
    const int result = _chsize_s(descriptor, size);
    _close(descriptor);
    return result;
}

int windows_utime(const char *path, const struct utimbuf *times) {
    return _wutime(widened(path), &(struct _utimbuf){times->actime, times->modtime});
}

char *strsep(char **rest, const char *separators) {
    char *start = *rest;
    *rest = start ? strpbrk(start, separators) : NULL;
    if (*rest)
        *(*rest)++ = '\0';
    return start;
}
