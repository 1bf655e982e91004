#include "system.h"

#include "text.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

const char separators[] = "/";
const char not_in_names[] = "/\\";

char **prepare_process(char **words) {
    /* Else a file would take a closed stream's number, and get what is printed. */
    int descriptor = 0;
    do
        descriptor = open("/dev/null", O_RDONLY);
    while (descriptor >= 0 && descriptor <= STDERR_FILENO);
    if (descriptor >= 0)
        close(descriptor);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    setvbuf(stderr, NULL, _IOFBF, BUFSIZ);
    return words;
}

static const int interrupts[] = {
    SIGINT,
    SIGTERM,
    SIGHUP,
};
static volatile sig_atomic_t held_interrupt;

static void hold(int number) {
    held_interrupt = number;
    signal(number, SIG_DFL);
    (void)!write(STDERR_FILENO, INTERRUPT_NOTE, sizeof INTERRUPT_NOTE - 1);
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

bool make_folder(const char *path) {
    return !mkdir(path, 0777);
}

FILE *open_file(const char *path) {
    return fopen(path, "rb");
}

FILE *create_file(const char *path) {
    return fopen(path, "wbx");
}

void remove_file(const char *path) {
    remove(path);
}

file_identity identify_file(const char *path) {
    struct stat status;
    return stat(path, &status) ? (file_identity){0}
                               : (file_identity){path, (uint64_t)status.st_dev, status.st_ino};
}

bool names_a_device(const char *name) {
    (void)name;
    return false;
}
