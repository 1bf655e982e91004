/* Writes down the speech in a sound file of any length, with Whisper. */
#include "common/clock.h"
#include "common/sound.h"
#include "models/whisper_search.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* The resampler wants rates with a common divisor. Rounding one shifts the pitch inaudibly. */
enum { RATE_STEP = 25, STEPS_IN_SECOND = WHISPER_STATES / WHISPER_SECONDS };

typedef struct request {
    engine_options engine;
    whisper_task task;
    bool times, ids;
} request;

typedef struct transcript {
    const request *job;
    whisper_search search;
    tg_decoder *decoder;
    double start, end;         /* of the window in the file, in seconds */
    double step_seconds;       /* from one time token to the next */
    double encoding, decoding; /* seconds so far */
    int windows, tokens;
} transcript;

static double seconds_at(const transcript *self, int step) {
    return fmin(self->start + step * self->step_seconds, self->end);
}

static void show_segment(const transcript *self, const int32_t *ids, size_t count, tg_error *err) {
    const int32_t first_time = self->search.first_time, last = ids[count - 1];
    const int end = last < first_time ? WHISPER_STATES : last - first_time;
    if (self->job->times)
        printf("%8.2f %8.2f  ", seconds_at(self, ids[0] - first_time), seconds_at(self, end));
    for (size_t i = 1; i < count && ids[i] < first_time; i++) {
        const tg_text piece = tg_decoder_push(self->decoder, ids[i], err);
        if (piece.length)
            fputs(piece.bytes + (i == 1 && piece.bytes[0] == ' '), stdout);
    }
    const tg_text rest = tg_decoder_finish(self->decoder);
    puts(rest.length ? rest.bytes : "");
}

/*
 * Shows a window's segments, and returns the steps that they cover. If the last one has no end, the
 * window cut it off, and the next window starts after the one before it.
 */
static int show_window(const transcript *self, tg_tokens tokens, tg_error *err) {
    const int32_t *ids = tokens.ids, first_time = self->search.first_time;
    for (size_t i = 0; self->job->ids && i < tokens.count; i++)
        printf("%d%c", ids[i], i + 1 < tokens.count ? ' ' : '\n');
    size_t shown = 0;
    for (size_t i = 1; i < tokens.count; i++) {
        const bool is_end = ids[i] >= first_time && ids[i - 1] < first_time;
        if (!is_end && (shown || i + 1 < tokens.count))
            continue;
        if (!self->job->ids)
            show_segment(self, ids + shown, i + 1 - shown, err);
        shown = i + 1;
    }
    fflush(stdout);
    return shown && shown < tokens.count ? ids[shown - 1] - first_time : WHISPER_STATES;
}

/* Whisper makes up words for such a window. The bound is a few steps of a 16-bit sample. */
static bool is_silent(const float *samples, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (fabsf(samples[i]) > 1e-4F)
            return false;
    return true;
}

static tg_tokens transcribe_window(transcript *self, const float *samples, int64_t count,
                                   tg_error *err) {
    const double started = seconds_now();
    whisper_hear(&self->search, samples, count, err);
    const double heard = seconds_now();
    const tg_tokens said = whisper_write(&self->search, err);
    self->encoding += heard - started;
    self->decoding += seconds_now() - heard;
    self->tokens += self->search.length;
    self->windows++;
    return said;
}

static void transcribe(tg_arena *arena, const request *job, const char *path, tg_error *err) {
    const sound_file sound = sound_open(arena, path, err);
    const int rate = (sound.rate + RATE_STEP / 2) / RATE_STEP * RATE_STEP;
    transcript self = {job, whisper_start(arena, &job->engine, job->task, rate, err)};
    self.decoder = tg_decoder_new(arena, self.search.tokenizer, NULL, err);
    const int64_t window = (int64_t)WHISPER_SECONDS * rate;
    float *samples = tg_arena_alloc(arena, (size_t)window * sizeof *samples, err);
    if (err->code)
        return;
    self.step_seconds = (double)rate / sound.rate / STEPS_IN_SECOND;

    int64_t held = 0;
    while ((held += sound_read(sound, samples + held, window - held, err)) && !err->code) {
        self.end = self.start + (double)held / sound.rate;
        const tg_tokens said = is_silent(samples, held)
                                   ? (tg_tokens){0}
                                   : transcribe_window(&self, samples, held, err);
        const int64_t covered = (int64_t)show_window(&self, said, err) * rate / STEPS_IN_SECOND;
        const int64_t done = covered < held ? covered : held;
        held -= done;
        memmove(samples, samples + done, (size_t)held * sizeof *samples);
        self.start += (double)done / sound.rate;
    }
    if (!err->code && self.windows)
        fprintf(stderr,
                "%.1f s of sound in %.2f s: %.0f ms for each window, %.2f ms for each token\n",
                self.start, self.encoding + self.decoding, 1e3 * self.encoding / self.windows,
                1e3 * self.decoding / self.tokens);
}

int main(int argc, char **argv) {
    request job = {0};
    const option options[] = {
        LANGUAGE_MODEL_OPTIONS(job.engine),
        {"--language", "CODE", "of the speech, such as en or de (default: detected)",
         .text = &job.task.language},
        {"--translate", NULL, "write English, whatever is spoken", .flag = &job.task.translates},
        {"--times", NULL, "open each line with its start and end, in seconds", .flag = &job.times},
        {"--ids", NULL, "print each window's token ids on a line, instead of text",
         .flag = &job.ids},
        {0},
    };
    const command program = {"transcribe", "--model DIR [OPTION]... FILE",
                             "Prints the speech in a sound file, a phrase on each line.", options};
    if (parse_command_line(&program, argc, argv) != 1)
        usage_error(&program, "name one sound file");
    engine_check(&program, &job.engine);

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    transcribe(arena, &job, argv[0], &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
