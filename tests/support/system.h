/* What lets one test run on every system. Paths are UTF-8. */
#ifndef TESTS_SYSTEM_H
#define TESTS_SYSTEM_H

/* Makes a folder that is removed when the program ends. */
const char *make_scratch_folder(void);

/*
 * `posix_test` and `posix_arena_test` list a test whose code is under `#ifndef _WIN32`, as it needs
 * fork, signals or the like. On Windows it is then reported as skipped.
 */
#ifndef _WIN32
#define posix_test(function) cmocka_unit_test(function)
#define posix_arena_test(function) arena_test(function)
#else
#define posix_test(function) ((struct CMUnitTest){#function, skip_without_posix})
#define posix_arena_test(function) posix_test(function)
void skip_without_posix(void **state);

/* The system's headers come first, so that the macros do not change them. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utime.h>

FILE *windows_fopen(const char *path, const char *mode);
int windows_access(const char *path, int mode);
int windows_chdir(const char *path);
int windows_mkdir(const char *path);
int windows_remove(const char *path);
int windows_truncate(const char *path, long long size);
int windows_utime(const char *path, const struct utimbuf *times);
/* Skips the rest of the test: to make a link takes a privilege, and Wine makes none. */
int symlink(const char *target, const char *path);
char *strsep(char **rest, const char *separators);

#undef truncate
#define fopen(path, mode) windows_fopen(path, mode)
#define access(path, mode) windows_access(path, mode)
#define chdir(path) windows_chdir(path)
#define mkdir(path, mode) windows_mkdir(path)
#define remove(path) windows_remove(path)
#define unlink(path) windows_remove(path)
#define utime(path, ...) windows_utime(path, __VA_ARGS__)
#define truncate(path, size) windows_truncate(path, size)
#endif

#endif
