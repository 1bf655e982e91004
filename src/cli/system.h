/* What differs between systems. */
#ifndef CLI_SYSTEM_H
#define CLI_SYSTEM_H

#include "request.h"

/* Makes every failure to write an error that can be reported, not a signal or a stray write. */
void prepare_process(void);

/* Between these, a first Ctrl-C waits, so that a set of files is never left half written. */
void hold_interrupts(void);
void release_interrupts(void);

double seconds_now(void);

bool path_exists(const char *path);
bool is_folder(const char *path);
bool is_regular_file(const char *path);
bool is_separator(char c);
/* Ignores case. */
bool has_suffix(const char *path, const char *suffix);
/* What is before the last separator, or ".". */
const char *folder_of(request *job, const char *path);
const char *join_path(request *job, const char *folder, const char *name);
/* As `mkdir -p`. */
void make_folders(request *job, const char *path);

/* Tells files apart, whatever the file system makes of case, accents and links. */
typedef struct file_identity {
    const char *path; /* NULL if there is no such file */
    uint64_t device, inode;
} file_identity;

file_identity identify_file(const char *path);
bool is_same_file(file_identity a, file_identity b);

/* A name for a file in a folder: `name` if it can be one with a short suffix, or else a like one.
 */
const char *plain_file_name(request *job, const char *name);

#endif
