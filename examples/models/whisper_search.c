#include "models/whisper_search.h"

#include "common/vocabulary.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* The first words start within this many steps of 20 ms. */
enum { LATEST_START = 50 };

static tg_graph *trace_encoder(const whisper *model, int rate, tg_error *err) {
    tg_trace *t = tg_trace_new(err);
    tg_use(t, "model", model->weights);
    const tg_var sound = tg_input(t, "sound", TG_F32, TG_SHAPE(1, tg_symbol(t, "samples")));
    whisper_encode(model, tg_resample(sound, rate, WHISPER_RATE));
    return tg_trace_finish(t, err);
}

/* The graph picks the token too, so the logits never leave the device. */
static tg_graph *trace_decoder(const whisper *model, int32_t first_time, tg_error *err) {
    tg_trace *t = tg_trace_new(err);
    tg_use(t, "model", model->weights);
    const tg_dim tokens = tg_symbol(t, "tokens");
    const tg_var ids = tg_input(t, "ids", TG_I32, TG_SHAPE(1, tokens));
    const tg_var start = tg_input(t, "start", TG_I32, TG_SCALAR);
    const tg_var allowed = tg_input(t, "allowed", TG_BOOL, TG_SHAPE(model->vocabulary));

    tg_var logits = whisper_decode(model, ids, tg_add(start, tg_iota(t, TG_I32, tokens)));
    logits = tg_squeeze(logits, 0);
    /* <|nospeech|> and <|notimestamps|> come just before the times. */
    tg_output(t, "silence", tg_index(tg_softmax(logits, 0), 0, first_time - 2));

    /* A time is next if all the times together are likelier than any other one token. */
    logits = tg_where(allowed, logits, tg_number(-INFINITY));
    const tg_var others = tg_slice(logits, 0, 0, first_time, 1);
    const tg_var times = tg_slice(logits, 0, first_time, TG_END, 1);
    const tg_var is_time =
        tg_greater(tg_logsumexp(times, TG_ALL_AXES), tg_max(others, TG_ALL_AXES));
    const tg_var next =
        tg_where(is_time, tg_add(tg_argmax(times, 0), tg_number(first_time)), tg_argmax(others, 0));
    tg_output(t, "next", next);
    tg_output(t, "score", tg_sub(tg_take(logits, next, 0), tg_logsumexp(logits, TG_ALL_AXES)));
    return tg_trace_finish(t, err);
}

static int32_t marker(const whisper_search *self, const char *name, tg_error *err) {
    char text[64];
    snprintf(text, sizeof text, "<|%s|>", name);
    const int32_t id = tg_token_id(self->tokenizer, text);
    if (id < 0 || id >= self->vocabulary)
        tg_fail(err, TG_ERROR_NOT_FOUND, "the model has no token %s", text);
    return id;
}

static void read_tokens(tg_arena *arena, whisper_search *self, const char *folder,
                        whisper_task task, tg_error *err) {
    const config settings = config_load(arena, folder, "generation_config.json", err);
    self->suppressed = config_tokens(arena, settings, "suppress_tokens", err);
    self->tokenizer = tg_tokenizer_load(arena, folder, err);
    self->end = marker(self, "endoftext", err);
    self->start = marker(self, "startoftranscript", err);
    self->translate = marker(self, "translate", err);
    self->first_time = marker(self, "notimestamps", err) + 1;
    if (self->end >= self->start || self->start >= self->translate ||
        self->translate >= self->first_time || self->first_time + LATEST_START >= self->vocabulary)
        tg_fail(err, TG_ERROR_FORMAT, "%s: the special tokens are not in Whisper's order", folder);

    self->task = self->language = -1;
    if (config_flag(settings, "is_multilingual", true, err))
        self->task = marker(self, task.translates ? "translate" : "transcribe", err);
    else if (task.translates || (task.language && strcmp(task.language, "en") != 0))
        tg_fail(err, TG_ERROR_UNSUPPORTED, "%s knows only English", folder);
    if (task.language)
        self->language = marker(self, task.language, NULL);
    if (task.language && (self->language <= self->start || self->language >= self->translate))
        tg_fail(err, TG_ERROR_NOT_FOUND,
                "the model has no language \"%s\": give a code such as en or de", task.language);
}

whisper_search whisper_start(tg_arena *arena, const engine_options *engine, whisper_task task,
                             int rate, tg_error *err) {
    const whisper model = whisper_load(arena, engine, err);
    whisper_search self = {.vocabulary = model.vocabulary, .context = model.context};
    read_tokens(arena, &self, engine->folder, task, err);
    tg_graph *encoder = trace_encoder(&model, rate, err);
    tg_graph *decoder = trace_decoder(&model, self.first_time, err);
    self.encoder = engine_start(arena, engine, encoder, NULL, err);
    self.decoder = engine_start(arena, engine, decoder, NULL, err);

    /* One tree is the state that the encoder writes and the decoder reads. */
    const tg_tree *audio = tg_graph_make_state(arena, encoder, "audio", NULL, err);
    tg_set_state(self.encoder, "audio", audio, err);
    tg_set_state(self.decoder, "audio", audio, err);
    tg_set_state(self.decoder, "cache", tg_graph_make_state(arena, decoder, "cache", NULL, err),
                 err);
    tg_graph_free(encoder);
    tg_graph_free(decoder);

    self.ids = tg_arena_alloc(arena, (size_t)model.context * sizeof *self.ids, err);
    self.allowed = tg_arena_alloc(arena, (size_t)model.vocabulary, err);
    tg_set_input(self.decoder, "allowed", TG_VIEW(self.allowed, TG_BOOL, model.vocabulary), err);
    return self;
}

void whisper_hear(whisper_search *self, const float *samples, int64_t count, tg_error *err) {
    tg_set_input(self->encoder, "sound", TG_VIEW(samples, TG_F32, 1, count), err);
    tg_run(self->encoder, err);
}

static double output(const whisper_search *self, const char *name, tg_error *err) {
    return tg_view_get(tg_get_output(self->decoder, name, err), 0);
}

/* Feeds `count` tokens, and gives the likeliest allowed one after them. */
static int32_t feed(whisper_search *self, const int32_t *ids, int count, tg_error *err) {
    tg_set_input(self->decoder, "ids", TG_VIEW(ids, TG_I32, 1, count), err);
    tg_set_input(self->decoder, "start", tg_view_of(&self->length, TG_I32, 0, NULL), err);
    tg_run(self->decoder, err);
    self->length += count;
    if (isnan(output(self, "score", err)))
        tg_fail(err, TG_ERROR_FORMAT, "the model's logits are not finite");
    return err->code ? self->end : (int32_t)output(self, "next", err);
}

static void allow(whisper_search *self, int32_t first, int32_t end, bool is_allowed) {
    memset(self->allowed + first, is_allowed, (size_t)(end - first));
}

/* After `count` tokens: text lies between two times, and times never go back. */
static void allow_what_may_follow(whisper_search *self, int count) {
    allow(self, 0, self->vocabulary, false);
    if (!count) {
        allow(self, self->first_time, self->first_time + LATEST_START + 1, true);
        return;
    }
    int last_time = count - 1;
    while (last_time && self->ids[last_time] < self->first_time)
        last_time--;
    const bool is_in_text = last_time < count - 1;
    const bool has_closed = !is_in_text && count > 1 && self->ids[count - 2] < self->first_time;
    allow(self, has_closed ? self->end : 0, self->end + 1, true);
    if (is_in_text || has_closed)
        allow(self, self->ids[last_time] + is_in_text, self->vocabulary, true);
    for (size_t i = 0; i < self->suppressed.count; i++)
        if (self->suppressed.ids[i] >= 0 && self->suppressed.ids[i] < self->end)
            self->allowed[self->suppressed.ids[i]] = false;
}

tg_tokens whisper_write(whisper_search *self, tg_error *err) {
    if (err->code)
        return (tg_tokens){0};
    /* What would follow the start tells the language, and whether anyone speaks. */
    self->length = 0;
    allow(self, 0, self->vocabulary, false);
    allow(self, self->start + 1, self->translate, true);
    const int32_t heard = feed(self, &self->start, 1, err);
    const double silence = output(self, "silence", err);

    const int32_t prompt[] = {self->start, self->language < 0 ? heard : self->language, self->task};
    int count = 0;
    double score = 0;
    for (self->length = 0; self->length < self->context; count++) {
        allow_what_may_follow(self, count);
        self->ids[count] = count ? feed(self, &self->ids[count - 1], 1, err)
                                 : feed(self, prompt, self->task < 0 ? 1 : 3, err);
        score += output(self, "score", err);
        if (self->ids[count] == self->end)
            break;
    }
    /* The paper's test for silence also asks that the decoder was unsure of its words. */
    if (err->code || (silence > 0.6 && score / (count + 1) < -1))
        return (tg_tokens){0};
    self->language = prompt[1];
    return (tg_tokens){self->ids, (size_t)count};
}
