#include "system.h"

#include "../base/windows/path.h"
#include "text.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <io.h>
#include <shellapi.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

const char separators[] = "/\\";
const char not_in_names[] = "/\\:*?\"<>|";

/* Those that `main` gets are in the user's code page, which lacks most letters. */
static char **words_as_utf8(char **words) {
    int count = 0;
    wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), &count);
    /* A command line has at most 32,767 units, and a word takes two or more. */
    static char text[3 << 15], *list[(1 << 14) + 1];
    if (!wide)
        return words;
    char *end = text;
    for (int i = 0; i < count && tgi_narrow(wide[i], end, (int)(text + sizeof text - end)); i++) {
        list[i] = end;
        end += strlen(end) + 1;
    }
    LocalFree(wide);
    return list;
}

static UINT users_code_page;

/* The console outlives the program. */
static void restore_console(void) {
    fflush(NULL);
    SetConsoleOutputCP(users_code_page);
}

static atomic_bool is_holding, is_interrupted;

/* It runs on a thread of its own. To return FALSE ends the process. */
static BOOL WINAPI on_interrupt(DWORD event) {
    if (event <= CTRL_BREAK_EVENT && !atomic_exchange(&is_interrupted, true) && is_holding) {
        _write(2, INTERRUPT_NOTE, sizeof INTERRUPT_NOTE - 1);
        return TRUE;
    }
    SetConsoleOutputCP(users_code_page);
    return FALSE;
}

char **prepare_process(char **words) {
    /* With buffers, the console gets whole characters and not one byte at a time. */
    for (int i = 0; i < 2; i++) {
        _setmode(_fileno(i ? stderr : stdout), _O_BINARY);
        setvbuf(i ? stderr : stdout, NULL, _IOFBF, 1 << 12);
    }
    users_code_page = GetConsoleOutputCP();
    SetConsoleOutputCP(CP_UTF8);
    atexit(restore_console);
    SetConsoleCtrlHandler(on_interrupt, TRUE);
    return words_as_utf8(words);
}

void hold_interrupts(void) {
    is_holding = true;
}

void release_interrupts(void) {
    is_holding = false;
    if (is_interrupted)
        exit((int)STATUS_CONTROL_C_EXIT);
}

double seconds_now(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart / (double)frequency.QuadPart;
}

static bool read_status(const char *path, BY_HANDLE_FILE_INFORMATION *status) {
    HANDLE file = tgi_open_shared(path, FILE_READ_ATTRIBUTES, 0);
    if (!file)
        return false;
    const bool found =
        GetFileType(file) == FILE_TYPE_DISK && GetFileInformationByHandle(file, status);
    CloseHandle(file);
    return found;
}

bool path_exists(const char *path) {
    return read_status(path, &(BY_HANDLE_FILE_INFORMATION){0});
}

bool is_folder(const char *path) {
    BY_HANDLE_FILE_INFORMATION status;
    return read_status(path, &status) && status.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY;
}

bool is_regular_file(const char *path) {
    return path_exists(path) && !is_folder(path);
}

file_identity identify_file(const char *path) {
    BY_HANDLE_FILE_INFORMATION status;
    if (!read_status(path, &status))
        return (file_identity){0};
    return (file_identity){path, status.dwVolumeSerialNumber,
                           (uint64_t)status.nFileIndexHigh << 32 | status.nFileIndexLow};
}

static bool widen(const char *path, wchar_t wide[TGI_WIDE_SIZE]) {
    errno = EINVAL;
    return tgi_wide_path(path, wide);
}

bool make_folder(const char *path) {
    wchar_t wide[TGI_WIDE_SIZE];
    return widen(path, wide) && !_wmkdir(wide);
}

FILE *open_file(const char *path) {
    wchar_t wide[TGI_WIDE_SIZE];
    return widen(path, wide) ? _wfopen(wide, L"rb") : NULL;
}

/* msvcrt's `fopen` has no "x". */
FILE *create_file(const char *path) {
    enum { FLAGS = _O_WRONLY | _O_CREAT | _O_EXCL | _O_BINARY };
    wchar_t wide[TGI_WIDE_SIZE];
    const int descriptor = widen(path, wide) ? _wopen(wide, FLAGS, _S_IREAD | _S_IWRITE) : -1;
    return descriptor < 0 ? NULL : _fdopen(descriptor, "wb");
}

void remove_file(const char *path) {
    wchar_t wide[TGI_WIDE_SIZE];
    if (widen(path, wide))
        _wremove(wide);
}

bool names_a_device(const char *name) {
    static const char *const devices[] = {"con",    "prn",     "aux", "nul",
                                          "conin$", "conout$", "com", "lpt"};
    enum { FIRST_NUMBERED = 6 };
    for (size_t i = 0; i < COUNT(devices); i++) {
        if (_strnicmp(name, devices[i], strlen(devices[i])) != 0)
            continue;
        const char *rest = name + strlen(devices[i]);
        /* The superscripts of Latin-1 count as digits. */
        const size_t digit = *rest == '\xc2' && rest[1] ? 2 : isdigit((unsigned char)*rest) != 0;
        if (i >= FIRST_NUMBERED && !digit)
            continue;
        rest += i >= FIRST_NUMBERED ? digit : 0;
        rest += strspn(rest, " ");
        if (!*rest || *rest == '.')
            return true;
    }
    return false;
}
