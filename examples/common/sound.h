/* Sound files, as libsndfile reads them. */
#ifndef EXAMPLES_SOUND_H
#define EXAMPLES_SOUND_H

#include <tgraph/arena.h>

typedef struct sound_file {
    struct sound_reader *reader;
    int rate; /* samples in a second */
} sound_file;

/* The file is closed with the arena. */
sound_file sound_open(tg_arena *arena, const char *path, tg_error *err);

/* Reads `count` samples, or fewer at the end, each the mean of the channels. Returns how many. */
int64_t sound_read(sound_file sound, float *samples, int64_t count, tg_error *err);

#endif
