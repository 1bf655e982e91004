/* Writing and replacing files. */
// NOLINTBEGIN(performance-no-int-to-ptr)
#include "base/os.h"
#include "base/signals.h"
#include "base/windows/path.h"

#include <aclapi.h>
#include <stdio.h>

enum { LARGEST_WRITE = 16 << 20, MOST_TRIES = 6 };

/* No write raises a signal here. */
unsigned tgi_hold_write_signals(void) {
    return 0;
}

void tgi_release_write_signals(unsigned held, bool failed) {
    (void)held, (void)failed;
}

/* Keeps the cause of an earlier failure. */
static void close_quietly(HANDLE file) {
    const DWORD cause = GetLastError();
    CloseHandle(file);
    SetLastError(cause);
}

static bool has_attribute(const char *path, DWORD attribute) {
    wchar_t wide[TGI_WIDE_SIZE];
    const DWORD attributes = tgi_wide_path(path, wide) ? GetFileAttributesW(wide) : 0;
    return attributes != INVALID_FILE_ATTRIBUTES && attributes & attribute;
}

/* A link that leads nowhere is an error. */
bool tgi_os_follow_links(const char *path, char target[TGI_MAX_PATH]) {
    if (!has_attribute(path, FILE_ATTRIBUTE_REPARSE_POINT))
        return snprintf(target, TGI_MAX_PATH, "%s", path) < TGI_MAX_PATH ||
               tgi_windows_failure(ERROR_FILENAME_EXCED_RANGE);
    HANDLE file = tgi_open_shared(path, 0, 0);
    if (!file)
        return false;
    wchar_t wide[TGI_WIDE_SIZE];
    const DWORD length = GetFinalPathNameByHandleW(file, wide, TGI_WIDE_SIZE, 0);
    close_quietly(file);
    if (length >= TGI_WIDE_SIZE)
        return tgi_windows_failure(ERROR_FILENAME_EXCED_RANGE);
    return length && tgi_narrow(wide, target, TGI_MAX_PATH);
}

/* Some file systems have no access lists, and `*access` then stays NULL. */
static bool read_access_list(const char *path, PSECURITY_DESCRIPTOR *access) {
    if (has_attribute(path, FILE_ATTRIBUTE_READONLY))
        return tgi_windows_failure(ERROR_ACCESS_DENIED);
    /* Another program's hold on the file may be over by the time of the rename. */
    HANDLE file = tgi_open_shared(path, FILE_WRITE_DATA | READ_CONTROL, 0);
    if (!file && GetLastError() == ERROR_SHARING_VIOLATION)
        file = tgi_open_shared(path, READ_CONTROL, 0);
    if (!file)
        return false;
    if (GetSecurityInfo(file, SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, NULL, NULL, NULL, NULL,
                        access))
        *access = NULL;
    CloseHandle(file);
    return true;
}

int tgi_os_create(const char *path, const char *old) {
    wchar_t wide[TGI_WIDE_SIZE];
    SECURITY_ATTRIBUTES security = {sizeof security};
    if (!tgi_wide_path(path, wide) ||
        (old && !read_access_list(old, &security.lpSecurityDescriptor)))
        return -1;
    HANDLE file =
        CreateFileW(wide, GENERIC_WRITE, 0, &security, CREATE_NEW, FILE_ATTRIBUTE_NORMAL, NULL);
    const DWORD cause = GetLastError();
    LocalFree(security.lpSecurityDescriptor);
    SetLastError(cause);
    return HandleToLong(file);
}

int64_t tgi_os_write(int descriptor, const void *bytes, size_t size) {
    const DWORD wanted = size < LARGEST_WRITE ? (DWORD)size : LARGEST_WRITE;
    DWORD written = 0;
    return WriteFile(LongToHandle(descriptor), bytes, wanted, &written, NULL) ? (int64_t)written
                                                                              : -1;
}

bool tgi_os_sync(int descriptor) {
    return FlushFileBuffers(LongToHandle(descriptor));
}

static bool move(const char *from, const char *to) {
    wchar_t wide_from[TGI_WIDE_SIZE], wide_to[TGI_WIDE_SIZE];
    return tgi_wide_path(from, wide_from) && tgi_wide_path(to, wide_to) &&
           MoveFileExW(wide_from, wide_to, MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH);
}

/* Unlike `move`, it replaces a file that is open. It needs NTFS and Windows 10. */
static bool move_as_posix_does(const char *from, const char *to) {
    /* Older headers lack FileRenameInfoEx, and the flags of FILE_RENAME_INFO. */
    const FILE_INFO_BY_HANDLE_CLASS rename_with_flags = (FILE_INFO_BY_HANDLE_CLASS)22;
    struct {
        DWORD flags;
        HANDLE folder;
        DWORD name_bytes;
        wchar_t name[TGI_WIDE_SIZE];
    } request = {.flags = FILE_RENAME_FLAG_REPLACE_IF_EXISTS | FILE_RENAME_FLAG_POSIX_SEMANTICS};
    HANDLE file = tgi_wide_path(to, request.name)
                      ? tgi_open_shared(from, DELETE, FILE_FLAG_WRITE_THROUGH)
                      : NULL;
    if (!file)
        return false;
    request.name_bytes = (DWORD)(wcslen(request.name) * sizeof(wchar_t));
    const bool moved =
        SetFileInformationByHandle(file, rename_with_flags, &request, sizeof request);
    close_quietly(file);
    return moved;
}

/* An open file can be renamed everywhere. For a moment, the old bytes are under another name. */
static bool move_after_old_file(const char *from, const char *to) {
    char aside[TGI_MAX_PATH + sizeof ".old"];
    snprintf(aside, sizeof aside, "%s.old", from);
    if (!move(to, aside))
        return false;
    if (move(from, to)) {
        tgi_os_remove(aside);
        return true;
    }
    const DWORD cause = GetLastError();
    move(aside, to);
    return tgi_windows_failure(cause);
}

static bool may_be_open(void) {
    const DWORD cause = GetLastError();
    return cause == ERROR_ACCESS_DENIED || cause == ERROR_SHARING_VIOLATION ||
           cause == ERROR_USER_MAPPED_FILE;
}

/* Virus scanners and indexers hold a file for a moment, so it tries for 0.6 s. */
bool tgi_os_rename(const char *from, const char *to) {
    for (int tries = 1;; tries++) {
        HANDLE lock = tgi_lock_names();
        const bool moved =
            move(from, to) ||
            (may_be_open() && (move_as_posix_does(from, to) || move_after_old_file(from, to)));
        tgi_unlock_names(lock);
        if (moved || !may_be_open() || tries == MOST_TRIES)
            return moved;
        Sleep(10U << tries);
    }
}

/* The rename was written through. */
bool tgi_os_sync_folder(const char *path) {
    (void)path;
    return true;
}

/* Unlike DeleteFile, it takes a file that is mapped. That goes when its last user closes it. */
void tgi_os_remove(const char *path) {
    HANDLE file = tgi_open_shared(path, DELETE, FILE_FLAG_DELETE_ON_CLOSE);
    if (file)
        CloseHandle(file);
}
// NOLINTEND(performance-no-int-to-ptr)
