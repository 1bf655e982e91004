#include "common/sample.h"

#include <math.h>
#include <stdlib.h>

typedef struct candidate {
    float score; /* a logit, and later a weight */
    int32_t id;
} candidate;

struct sampler {
    sampling settings;
    int vocabulary;
    uint64_t random;
    candidate candidates[];
};

sampler *sampler_new(tg_arena *arena, sampling settings, int vocabulary, tg_error *err) {
    sampler *self = tg_arena_alloc(arena, sizeof *self + vocabulary * sizeof(candidate), err);
    if (settings.temperature == 0)
        settings = (sampling){.temperature = 1, .top_k = 1, .top_p = 1};
    if (settings.top_k == 0 || settings.top_k > vocabulary)
        settings.top_k = vocabulary;
    if (self)
        *self = (sampler){settings, vocabulary, (uint64_t)settings.seed};
    return self;
}

/* SplitMix64, scaled to [0, 1). */
static double uniform(uint64_t *state) {
    uint64_t bits = *state += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

static int likeliest_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score ? 1 : -1) : a->id - b->id;
}

/*
 * Puts the `top_k` likeliest tokens in order and returns their number, or 0 for broken logits.
 * Sorting the whole vocabulary would take as long as the model does, so a bar rises as it goes.
 */
static int shortlist(sampler *self, const float *logits) {
    const int k = self->settings.top_k;
    candidate *list = self->candidates;
    float bar = -INFINITY;
    int count = 0;
    for (int32_t id = 0; id < self->vocabulary; id++) {
        if (logits[id] <= bar)
            continue;
        if (!isfinite(logits[id]))
            return 0;
        list[count++] = (candidate){logits[id], id};
        if (count == 2 * k) {
            qsort(list, count, sizeof *list, likeliest_first);
            count = k;
            bar = list[k - 1].score;
        }
    }
    qsort(list, count, sizeof *list, likeliest_first);
    return count < k ? count : k;
}

int32_t sample(sampler *self, const float *logits, tg_error *err) {
    const int count = err->code ? 0 : shortlist(self, logits);
    if (!count) {
        tg_fail(err, TG_ERROR_FORMAT, "the model gave logits that are not finite");
        return -1;
    }
    candidate *list = self->candidates;
    const float best = list[0].score;
    double total = 0;
    for (int i = 0; i < count; i++) {
        list[i].score = (float)exp((list[i].score - best) / self->settings.temperature);
        total += list[i].score;
    }

    int kept = 1;
    double mass = list[0].score;
    while (kept < count && mass < self->settings.top_p * total)
        mass += list[kept++].score;

    double point = uniform(&self->random) * mass;
    int chosen = 0;
    while (chosen < kept - 1 && point >= list[chosen].score)
        point -= list[chosen++].score;
    return list[chosen].id;
}
