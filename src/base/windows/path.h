/* Paths between UTF-8 and Windows. It is all here so that the command and the tests can share it.
 */
#ifndef TGI_BASE_WINDOWS_PATH_H
#define TGI_BASE_WINDOWS_PATH_H

#include <stdbool.h>
#include <wchar.h>
#include <windows.h>

enum { TGI_WIDE_SIZE = 4096 };

/* A failure sets the thread's last error, as Windows' own calls do. */
static inline bool tgi_windows_failure(DWORD cause) {
    SetLastError(cause);
    return false;
}

static inline bool tgi_narrow(const wchar_t *wide, char *text, int size) {
    return WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, size, NULL, NULL) ||
           tgi_windows_failure(ERROR_FILENAME_EXCED_RANGE);
}

/* From the root, without "." or "..". A device, such as "nul" or "com1", starts with \\.\ */
static inline bool tgi_full_path(const char *path, wchar_t full[TGI_WIDE_SIZE]) {
    wchar_t given[TGI_WIDE_SIZE];
    if (!*path)
        return tgi_windows_failure(ERROR_PATH_NOT_FOUND);
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, given, TGI_WIDE_SIZE))
        return GetLastError() == ERROR_INSUFFICIENT_BUFFER &&
               tgi_windows_failure(ERROR_FILENAME_EXCED_RANGE);
    enum { ROOM = TGI_WIDE_SIZE - 8 }; /* the rest is for a prefix */
    const DWORD length = GetFullPathNameW(given, ROOM, full, NULL);
    return length < ROOM ? length > 0 : tgi_windows_failure(ERROR_FILENAME_EXCED_RANGE);
}

/* The full path behind \\?\, without which it could have only 260 characters. */
static inline bool tgi_wide_path(const char *path, wchar_t wide[TGI_WIDE_SIZE]) {
    if (!tgi_full_path(path, wide))
        return false;
    if (!wcsncmp(wide, L"\\\\?\\", 4) || !wcsncmp(wide, L"\\\\.\\", 4))
        return true;
    const bool is_share = *wide == '\\';
    const wchar_t *prefix = is_share ? L"\\\\?\\UNC" : L"\\\\?\\";
    wmemmove(wide + wcslen(prefix), wide + is_share, wcslen(wide + is_share) + 1);
    wmemcpy(wide, prefix, wcslen(prefix));
    return true;
}

/*
 * Where an open file cannot be replaced in one step, its name is missing for a moment. So the
 * session's programs hold this lock to rename, and to look again for a file that seems absent.
 * One that hangs delays the others by only two seconds.
 */
static inline HANDLE tgi_lock_names(void) {
    HANDLE lock = CreateMutexW(NULL, FALSE, L"Local\\tgraph-renaming");
    if (lock)
        WaitForSingleObject(lock, 2000);
    return lock;
}

static inline void tgi_unlock_names(HANDLE lock) {
    const DWORD cause = GetLastError();
    if (lock) {
        ReleaseMutex(lock);
        CloseHandle(lock);
    }
    SetLastError(cause);
}

static inline HANDLE tgi_open_wide(const wchar_t *path, DWORD access, DWORD flags) {
    HANDLE file = CreateFileW(path, access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                              NULL, OPEN_EXISTING, flags | FILE_FLAG_BACKUP_SEMANTICS, NULL);
    return file == INVALID_HANDLE_VALUE ? NULL : file; // NOLINT(performance-no-int-to-ptr)
}

/* Opens a file or a folder, and leaves others free to do anything with it. NULL on failure. */
static inline HANDLE tgi_open_shared(const char *path, DWORD access, DWORD flags) {
    wchar_t wide[TGI_WIDE_SIZE];
    if (!tgi_wide_path(path, wide))
        return NULL;
    HANDLE file = tgi_open_wide(wide, access, flags);
    if (file || GetLastError() != ERROR_FILE_NOT_FOUND)
        return file;
    HANDLE lock = tgi_lock_names();
    file = tgi_open_wide(wide, access, flags);
    tgi_unlock_names(lock);
    return file;
}

#endif
