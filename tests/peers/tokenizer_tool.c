/*
 * Drives libtgraph-text for test_tokenizer.py: `tokenizer_tool COMMAND FILE [OPTION]...`.
 * Input and output are records, each a native 32-bit size and that many bytes.
 *
 *   encode  a text gives its ids                     options: bare, parse_special
 *   decode  ids give their text, whole and streamed  options: keep_special
 *   time    all the texts give the seconds to load, to encode and to decode, as doubles
 */
#include <tgraph/text.h>

#include <stdio.h>
#include <string.h>
#include <time.h>

static bool read_record(tg_arena *arena, tg_text *record, tg_error *err) {
    uint32_t size = 0;
    if (fread(&size, sizeof size, 1, stdin) != 1)
        return false;
    char *bytes = tg_arena_alloc(arena, size, err);
    *record = (tg_text){bytes, size};
    return bytes && fread(bytes, 1, size, stdin) == size;
}

static void write_record(const void *bytes, size_t size) {
    fwrite(&(uint32_t){(uint32_t)size}, sizeof(uint32_t), 1, stdout);
    if (size)
        fwrite(bytes, 1, size, stdout);
}

static bool has_option(char **options, const char *name) {
    while (*options && strcmp(*options, name) != 0)
        options++;
    return *options != NULL;
}

static void encode(tg_arena *arena, const tg_tokenizer *tokenizer, char **options, tg_error *err) {
    const tg_encode_options chosen = {.bare = has_option(options, "bare"),
                                      .parse_special = has_option(options, "parse_special")};
    for (tg_text text; read_record(arena, &text, err); tg_arena_reset(arena)) {
        const tg_tokens tokens = tg_encode(arena, tokenizer, text.bytes, text.length, &chosen, err);
        write_record(tokens.ids, tokens.count * sizeof(int32_t));
    }
}

static void decode(tg_arena *arena, const tg_tokenizer *tokenizer, char **options, tg_error *err) {
    const tg_decode_options chosen = {.keep_special = has_option(options, "keep_special")};
    for (tg_text record; read_record(arena, &record, err); tg_arena_reset(arena)) {
        const tg_tokens tokens = {(const int32_t *)record.bytes, record.length / sizeof(int32_t)};
        const tg_text whole = tg_decode(arena, tokenizer, tokens, &chosen, err);
        write_record(whole.bytes, whole.length);
        tg_decoder *decoder = tg_decoder_new(arena, tokenizer, &chosen, err);
        for (size_t i = 0; i <= tokens.count; i++) {
            const tg_text piece = i < tokens.count ? tg_decoder_push(decoder, tokens.ids[i], err)
                                                   : tg_decoder_finish(decoder);
            write_record(piece.bytes, piece.length);
        }
    }
}

/* Processor time, which other programs disturb less than they do the clock. */
static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void time_texts(tg_arena *arena, const tg_tokenizer *tokenizer, double load_seconds,
                       tg_error *err) {
    struct item {
        tg_text text;
        tg_tokens tokens;
        struct item *next;
    } *first = NULL, **last = &first;
    for (tg_text text; read_record(arena, &text, err); last = &(*last)->next) {
        *last = tg_arena_alloc(arena, sizeof **last, err);
        if (!*last)
            return;
        (*last)->text = text;
    }
    const double start = now();
    for (struct item *item = first; item; item = item->next)
        item->tokens = tg_encode(arena, tokenizer, item->text.bytes, item->text.length, NULL, err);
    const double encoded = now();
    for (const struct item *item = first; item; item = item->next)
        tg_decode(arena, tokenizer, item->tokens, NULL, err);
    const double seconds[] = {load_seconds, encoded - start, now() - encoded};
    write_record(seconds, sizeof seconds);
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fputs("usage: tokenizer_tool encode|decode|time FILE [OPTION]...\n", stderr);
        return 2;
    }
    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    tg_arena *scratch = tg_arena_new(NULL, &err);
    const double start = now();
    const tg_tokenizer *tokenizer = tg_tokenizer_load(arena, argv[2], &err);
    if (!strcmp(argv[1], "encode"))
        encode(scratch, tokenizer, argv + 3, &err);
    else if (!strcmp(argv[1], "decode"))
        decode(scratch, tokenizer, argv + 3, &err);
    else if (!strcmp(argv[1], "time"))
        time_texts(scratch, tokenizer, now() - start, &err);
    else
        tg_fail(&err, TG_ERROR_ARGUMENT, "unknown command %s", argv[1]);
    tg_arena_free(scratch);
    tg_arena_free(arena);
    if (err.code)
        fprintf(stderr, "%s\n", err.message);
    return err.code != TG_OK;
}
