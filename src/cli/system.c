#include "system.h"

#include "text.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifdef _WIN32
#define NULL_DEVICE "NUL"
#define SEPARATORS "/\\"
#define NOT_IN_NAMES "/\\:*?\"<>|"
#define make_folder(path) mkdir(path)
#else
#define NULL_DEVICE "/dev/null"
#define SEPARATORS "/"
#define NOT_IN_NAMES "/\\"
#define make_folder(path) mkdir(path, 0777)
#endif

/* File systems take 255 bytes, and the rest is for a number and an extension. */
enum { LONGEST_NAME = 240 };

void prepare_process(void) {
    /* Else a file would take a closed stream's number, and get what is printed. */
    int descriptor = 0;
    do
        descriptor = open(NULL_DEVICE, O_RDONLY);
    while (descriptor >= 0 && descriptor <= STDERR_FILENO);
    if (descriptor >= 0)
        close(descriptor);
#ifndef _WIN32
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
#endif
    setvbuf(stderr, NULL, _IOFBF, BUFSIZ);
}

static const int interrupts[] = {
    SIGINT,
    SIGTERM,
#ifndef _WIN32
    SIGHUP,
#endif
};
static volatile sig_atomic_t held_interrupt;

static void hold(int number) {
    static const char note[] = "tgraph: finishing the files first; interrupt again to stop now\n";
    held_interrupt = number;
    signal(number, SIG_DFL);
    (void)!write(STDERR_FILENO, note, sizeof note - 1);
}

/* What the parent chose to ignore stays ignored. */
static void handle_interrupts(void (*handler)(int)) {
    for (size_t i = 0; i < COUNT(interrupts); i++)
        if (signal(interrupts[i], handler) == SIG_IGN)
            signal(interrupts[i], SIG_IGN);
}

void hold_interrupts(void) {
    handle_interrupts(hold);
}

void release_interrupts(void) {
    handle_interrupts(SIG_DFL);
    if (held_interrupt)
        raise(held_interrupt);
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

bool path_exists(const char *path) {
    return !access(path, F_OK);
}

bool is_folder(const char *path) {
    struct stat status;
    return !stat(path, &status) && S_ISDIR(status.st_mode);
}

bool is_regular_file(const char *path) {
    struct stat status;
    return !stat(path, &status) && S_ISREG(status.st_mode);
}

bool is_separator(char c) {
    return c && strchr(SEPARATORS, c);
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
    for (size_t length = 1; length <= strlen(path); length++) {
        if (path[length] && !is_separator(path[length]))
            continue;
        const char *folder = text_of(job, "%.*s", (int)length, path);
        if (job->err->code || !make_folder(folder))
            continue;
        const int cause = errno == EEXIST ? ENOTDIR : errno;
        if (!is_folder(folder))
            tg_fail(job->err, TG_ERROR_IO, "cannot make the folder %s: %s", folder,
                    strerror(cause));
    }
}

file_identity identify_file(const char *path) {
    struct stat status;
    return stat(path, &status) ? (file_identity){0}
                               : (file_identity){path, (uint64_t)status.st_dev, status.st_ino};
}

/* Windows has no inode numbers. */
bool is_same_file(file_identity a, file_identity b) {
    return a.path && b.path && a.device == b.device && a.inode == b.inode &&
           (a.inode || !strcasecmp(a.path, b.path));
}

static bool names_a_device(const char *name) {
#ifdef _WIN32
    const size_t length = strcspn(name, ".");
    static const char *const devices[] = {"con", "prn", "aux", "nul", "com", "lpt"};
    for (size_t i = 0; i < COUNT(devices); i++)
        if (!strncasecmp(name, devices[i], 3) && length == (i < 4 ? 3 : 4))
            return true;
#endif
    (void)name;
    return false;
}

const char *plain_file_name(request *job, const char *name) {
    char plain[LONGEST_NAME + 1];
    size_t length = 0;
    if (!*name || names_a_device(name))
        plain[length++] = '_';
    while (*name) {
        /* A leading dot would hide the file. */
        const bool is_unfit = strchr(NOT_IN_NAMES, *name) || (!length && *name == '.');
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
