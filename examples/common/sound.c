#include "common/sound.h"

#include <math.h>
#include <sndfile.h>

enum { LOWEST_RATE = 1000, HIGHEST_RATE = 192000, BLOCK = 1 << 14 };

struct sound_reader {
    const char *path;
    SNDFILE *file;
    int channels; /* libsndfile allows up to 1024 */
    float block[BLOCK];
};

static void close_file(void *file) {
    sf_close(file);
}

sound_file sound_open(tg_arena *arena, const char *path, tg_error *err) {
    struct sound_reader *reader = tg_arena_alloc(arena, sizeof *reader, err);
    if (!reader)
        return (sound_file){0};
    SF_INFO info = {0};
    reader->path = path;
    reader->file = sf_open(path, SFM_READ, &info);
    reader->channels = info.channels;
    if (reader->file)
        tg_arena_defer(arena, close_file, reader->file, err);
    else
        tg_fail(err, TG_ERROR_IO, "cannot read %s as sound: %s", path, sf_strerror(NULL));
    if (info.samplerate < LOWEST_RATE || info.samplerate > HIGHEST_RATE)
        tg_fail(err, TG_ERROR_LIMIT, "%s: its rate of %d Hz is not from %d to %d", path,
                info.samplerate, LOWEST_RATE, HIGHEST_RATE);
    return err->code ? (sound_file){0} : (sound_file){reader, info.samplerate};
}

int64_t sound_read(sound_file sound, float *samples, int64_t count, tg_error *err) {
    struct sound_reader *reader = sound.reader;
    int64_t done = 0;
    for (int64_t got = 1; got > 0 && done < count && !err->code; done += got) {
        const int64_t room = BLOCK / reader->channels;
        got =
            sf_readf_float(reader->file, reader->block, count - done < room ? count - done : room);
        if (sf_error(reader->file))
            tg_fail(err, TG_ERROR_IO, "cannot read %s: %s", reader->path,
                    sf_strerror(reader->file));
        for (int64_t i = 0; i < got; i++) {
            float sum = 0;
            for (int channel = 0; channel < reader->channels; channel++)
                sum += reader->block[i * reader->channels + channel];
            if (!isfinite(sum))
                tg_fail(err, TG_ERROR_FORMAT, "%s has samples that are not finite", reader->path);
            samples[done + i] = sum / (float)reader->channels;
        }
    }
    return done;
}
