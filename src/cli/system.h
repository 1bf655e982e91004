/* What differs between systems. */
#ifndef CLI_SYSTEM_H
#define CLI_SYSTEM_H

#include "request.h"

#include <stdio.h>

/*
 * Makes every failure to write an error that can be reported, not a signal or a stray write. Takes
 * the words that `main` got and gives them as UTF-8, which all paths here are.
 */
char **prepare_process(char **words);

/* Between these, a first Ctrl-C waits, so that a set of files is never left half written. */
#define INTERRUPT_NOTE "tgraph: finishing the files first; interrupt again to stop now\n"
void hold_interrupts(void);
void release_interrupts(void);

double seconds_now(void);

extern const char separators[], not_in_names[];

bool path_exists(const char *path);
bool is_folder(const char *path);
bool is_regular_file(const char *path);
bool is_separator(char c);
/* Ignores case. */
bool has_suffix(const char *path, const char *suffix);
/* What is before the last separator, or ".". */
const char *folder_of(request *job, const char *path);
const char *join_path(request *job, const char *folder, const char *name);

/* These set `errno` when they fail. Files are binary, and one that is created must be new. */
FILE *open_file(const char *path);
FILE *create_file(const char *path);
void remove_file(const char *path);
bool make_folder(const char *path);
/* As `mkdir -p`. */
void make_folders(request *job, const char *path);

/* Tells files apart, whatever the file system makes of case, accents and links. */
typedef struct file_identity {
    const char *path; /* NULL if there is no such file */
    uint64_t device, inode;
} file_identity;

file_identity identify_file(const char *path);
bool is_same_file(file_identity a, file_identity b);

/* As "nul" and "com1.npy" do on Windows. */
bool names_a_device(const char *name);
/* A name for a file in a folder: `name` if it can be one with a short suffix, or else a like one.
 */
const char *plain_file_name(request *job, const char *name);

#endif
