/* Finding and reading files. A descriptor is a handle, of which only 32 bits count. */
// NOLINTBEGIN(performance-no-int-to-ptr)
#include "base/os.h"
#include "base/windows/path.h"

#include <string.h>

enum { LARGEST_READ = 16 << 20 };

/* A name that Windows does not allow is also of no file. */
static bool means_absent(DWORD cause) {
    return cause == ERROR_FILE_NOT_FOUND || cause == ERROR_PATH_NOT_FOUND ||
           cause == ERROR_INVALID_NAME || cause == ERROR_INVALID_DRIVE;
}

bool tgi_os_fail(const char *action, const char *path, tg_error *err) {
    const DWORD cause = GetLastError();
    wchar_t wide[256];
    DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS |
                                      FORMAT_MESSAGE_MAX_WIDTH_MASK,
                                  NULL, cause, 0, wide, TGI_COUNT(wide), NULL);
    while (length && wcschr(L". \r\n", wide[length - 1]))
        length--;
    wide[length] = 0;
    char reason[3 * TGI_COUNT(wide)] = "";
    tgi_narrow(wide, reason, sizeof reason);
    return tg_fail(err, means_absent(cause) ? TG_ERROR_NOT_FOUND : TG_ERROR_IO,
                   "cannot %s %s: %s (error %lu)", action, path,
                   cause == ERROR_NO_UNICODE_TRANSLATION ? "the path is not UTF-8" : reason, cause);
}

/* To open a port or a pipe is already to act on it. */
static bool is_device(const char *path) {
    wchar_t full[TGI_WIDE_SIZE];
    return tgi_full_path(path, full) && !wcsncmp(full, L"\\\\.\\", 4) &&
           !(full[4] && full[5] == ':' && full[6] == '\\');
}

tgi_path_kind tgi_os_status(tgi_file *file) {
    HANDLE handle = LongToHandle(file->descriptor);
    BY_HANDLE_FILE_INFORMATION status;
    if (GetFileType(handle) != FILE_TYPE_DISK)
        return TGI_PATH_SPECIAL;
    if (!GetFileInformationByHandle(handle, &status))
        return TGI_PATH_UNREACHABLE;
    file->size = (uint64_t)status.nFileSizeHigh << 32 | status.nFileSizeLow;
    file->modified = (uint64_t)status.ftLastWriteTime.dwHighDateTime << 32 |
                     status.ftLastWriteTime.dwLowDateTime;
    return status.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? TGI_PATH_FOLDER : TGI_PATH_FILE;
}

tgi_path_kind tgi_os_kind(const char *path) {
    if (is_device(path))
        return TGI_PATH_SPECIAL;
    HANDLE handle = tgi_open_shared(path, FILE_READ_ATTRIBUTES, 0);
    if (!handle)
        return means_absent(GetLastError()) && *path ? TGI_PATH_ABSENT : TGI_PATH_UNREACHABLE;
    const tgi_path_kind kind = tgi_os_status(&(tgi_file){.descriptor = HandleToLong(handle)});
    CloseHandle(handle);
    return kind;
}

/* Without overlapping, the threads that read one file would take turns. */
int tgi_os_open(const char *path) {
    HANDLE file =
        tgi_open_shared(is_device(path) ? "nul" : path, GENERIC_READ, FILE_FLAG_OVERLAPPED);
    return file ? HandleToLong(file) : -1;
}

int64_t tgi_os_read(int descriptor, uint64_t offset, void *to, size_t size) {
    HANDLE file = LongToHandle(descriptor);
    OVERLAPPED request = {.Offset = (DWORD)offset,
                          .OffsetHigh = (DWORD)(offset >> 32),
                          .hEvent = CreateEventW(NULL, TRUE, FALSE, NULL)};
    if (!request.hEvent)
        return -1;
    const DWORD wanted = size < LARGEST_READ ? (DWORD)size : LARGEST_READ;
    DWORD got = 0;
    const bool has_read =
        (ReadFile(file, to, wanted, NULL, &request) || GetLastError() == ERROR_IO_PENDING) &&
        GetOverlappedResult(file, &request, &got, TRUE);
    const DWORD cause = GetLastError();
    CloseHandle(request.hEvent);
    SetLastError(cause);
    return has_read || cause == ERROR_HANDLE_EOF ? (int64_t)got : -1;
}

bool tgi_os_close(int descriptor) {
    return CloseHandle(LongToHandle(descriptor));
}

const char *tgi_file_map(const tgi_file *file, tg_error *err) {
    HANDLE section =
        CreateFileMappingW(LongToHandle(file->descriptor), NULL, PAGE_READONLY, 0, 0, NULL);
    const char *bytes = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, file->size) : NULL;
    if (!bytes)
        tgi_os_fail("map", file->path, err);
    if (section)
        CloseHandle(section);
    return bytes;
}

void tgi_file_unmap(const tgi_file *file, const char *bytes) {
    (void)file;
    if (bytes)
        UnmapViewOfFile(bytes);
}

/* As elsewhere, ".." stays. Slashes become forward ones, so a saved path suits every system. */
char *tgi_absolute_path(tgi_pool *pool, const char *file, const char *path, tg_error *err) {
    const int folder = tgi_root_length(path) ? 0 : (int)tgi_folder_length(file);
    char *joined = tgi_pool_format(pool, err, "%.*s%s", folder, file, path);
    if (!joined)
        return NULL;
    /* "a", "/a" and "C:a" each start from something current. "C:/a" and "//host/a" do not. */
    const size_t root = tgi_root_length(joined);
    if (!root || !strspn(joined + root, TGI_SEPARATORS)) {
        char start[3] = ".";
        memcpy(start, joined, root);
        wchar_t wide[TGI_WIDE_SIZE];
        char current[TGI_MAX_PATH] = "";
        if (!tgi_full_path(start, wide) || !tgi_narrow(wide, current, sizeof current))
            tgi_os_fail("find the folder of", path, err);
        joined = tgi_pool_format(pool, err, "%s%s%s", current,
                                 tgi_has_suffix(current, "\\") ? "" : "/", joined + root);
    }
    for (char *slash = joined; slash && (slash = strchr(slash, '\\'));)
        *slash = '/';
    return joined;
}

size_t tgi_folder_find(tgi_pool *pool, const char *folder, const char *suffix, const char **name,
                       tg_error *err) {
    const char *all = tgi_pool_format(pool, err, "%s/*", folder);
    wchar_t pattern[TGI_WIDE_SIZE];
    WIN32_FIND_DATAW entry;
    HANDLE listing =
        all && tgi_wide_path(all, pattern) ? FindFirstFileW(pattern, &entry) : INVALID_HANDLE_VALUE;
    if (listing == INVALID_HANDLE_VALUE) /* an empty drive has not even "." */
        return GetLastError() != ERROR_FILE_NOT_FOUND && tgi_os_fail("list", folder, err);
    size_t count = 0;
    do {
        char found[3 * MAX_PATH];
        if (tgi_narrow(entry.cFileName, found, sizeof found) && found[0] != '.' &&
            tgi_has_suffix(found, suffix) && !count++)
            *name = tgi_pool_string(pool, found, err);
    } while (FindNextFileW(listing, &entry));
    FindClose(listing);
    return err->code ? 0 : count;
}
// NOLINTEND(performance-no-int-to-ptr)
