/* What the rest of src/base asks of the system. posix/ and windows/ each answer all of it. */
#ifndef TGI_BASE_OS_H
#define TGI_BASE_OS_H

#include "base/file.h"
#include "base/system.h"

/*
 * Each of these gives:
 *   tgi_os_thread, with tgi_os_start and tgi_os_join; it runs a TGI_OS_THREAD_MAIN
 *   tgi_os_condition, with tgi_os_condition_init, _destroy, tgi_os_wait and tgi_os_signal
 *   tgi_os_yield, tgi_os_nap  offer the core to others, and for a little longer
 *   tgi_os_process            a number that changes in a forked child
 *   tgi_os_prefer_huge_pages  a hint
 *   tgi_os_locale, with tgi_os_narrow_decimal_point, which gives this thread a decimal point of one
 *     byte until tgi_os_restore_locale
 */
#ifdef _WIN32
#include "base/windows/os.h"
#else
#include "base/posix/os.h"
#endif

/* The calls below fail with false or -1. This then says "cannot `action` `path`: <the cause>". */
bool tgi_os_fail(const char *action, const char *path, tg_error *err);

typedef enum tgi_path_kind {
    TGI_PATH_UNREACHABLE, /* a failure */
    TGI_PATH_ABSENT,
    TGI_PATH_FILE,
    TGI_PATH_FOLDER,
    TGI_PATH_SPECIAL,
} tgi_path_kind;

tgi_path_kind tgi_os_kind(const char *path);

/* For reading. Others may still write, rename, replace and remove the file. */
int tgi_os_open(const char *path);
/* Sets `size` and `modified`. */
tgi_path_kind tgi_os_status(tgi_file *file);
/* Gives how many bytes were read, which is 0 at the end. */
int64_t tgi_os_read(int descriptor, uint64_t offset, void *to, size_t size);
bool tgi_os_close(int descriptor);

/* Sets `target` to where `path` leads, past any symlinks. */
bool tgi_os_follow_links(const char *path, char target[TGI_MAX_PATH]);
/* A new file, for writing. If `old` is not NULL, that must be writable and gives the permissions.
 */
int tgi_os_create(const char *path, const char *old);
int64_t tgi_os_write(int descriptor, const void *bytes, size_t size);
bool tgi_os_sync(int descriptor);
/* Replaces `to`, even if that is open or mapped. */
bool tgi_os_rename(const char *from, const char *to);
/* Makes a rename last, where the system can. */
bool tgi_os_sync_folder(const char *path);
void tgi_os_remove(const char *path);

#endif
