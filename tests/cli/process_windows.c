// NOLINTBEGIN(performance-no-int-to-ptr)
#include "harness.h"

#include "base/windows/path.h"
#include "base/writer.h"

#include <stdlib.h>
#include <string.h>

int count_entries(const char *folder) {
    char all[1024];
    wchar_t pattern[TGI_WIDE_SIZE];
    snprintf(all, sizeof all, "%s/*", folder);
    assert_true(tgi_wide_path(all, pattern));
    struct _wfinddata_t entry;
    const intptr_t listing = _wfindfirst(pattern, &entry);
    int count = -2;
    for (bool more = listing != -1; more; more = !_wfindnext(listing, &entry))
        count++;
    if (listing != -1)
        _findclose(listing);
    return count;
}

/* Backslashes are special only before a quote. */
static void write_quoted(tgi_writer *line, const char *word) {
    tgi_write(line, "\"");
    for (; *word; word++) {
        const char next = word[strspn(word, "\\")];
        tgi_write(line, "%s%c", next == '"' || !next ? "\\" : "", *word);
    }
    tgi_write(line, "\" ");
}

static HANDLE inheritable(FILE *file) {
    HANDLE handle = (HANDLE)_get_osfhandle(_fileno(file));
    SetHandleInformation(handle, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
    return handle;
}

/* Only CAPTURED serves for `out`. */
pid_t start_tgraph(const char *const *words, int out) {
    assert_int_equal(out, CAPTURED);
    static char text[1 << 15];
    static wchar_t wide[1 << 15];
    tgi_writer line = tgi_writer_on(text, sizeof text);
    for (; *words; words++)
        write_quoted(&line, *words);
    assert_true(MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, COUNT(wide)));
    FILE *output = fopen("stdout", "wb"), *errors = fopen("stderr", "wb");
    STARTUPINFOW start = {.cb = sizeof start,
                          .dwFlags = STARTF_USESTDHANDLES,
                          .hStdOutput = inheritable(output),
                          .hStdError = inheritable(errors)};
    PROCESS_INFORMATION child = {0};
    const wchar_t *program = _wgetenv(L"TGRAPH");
    if (!program || !CreateProcessW(program, wide, NULL, NULL, TRUE, 0, NULL, NULL, &start, &child))
        fail_msg("cannot start the program that TGRAPH names: error %lu", GetLastError());
    fclose(output);
    fclose(errors);
    CloseHandle(child.hThread);
    return (pid_t)child.hProcess;
}

int wait_for_tgraph(pid_t child) {
    DWORD status = 0;
    WaitForSingleObject((HANDLE)child, INFINITE);
    assert_true(GetExitCodeProcess((HANDLE)child, &status));
    CloseHandle((HANDLE)child);
    return (int)status;
}
// NOLINTEND(performance-no-int-to-ptr)
