#include "common/chat.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

/* A turn is: `open`, the role, `close_role` if there is one, `gap`, the message, `end`, `after`. */
typedef struct markup {
    const char *begin, *open, *close_role, *end; /* special tokens */
    const char *gap, *after;                     /* text */
} markup;

static const markup chatml = {NULL, "<|im_start|>", NULL, "<|im_end|>", "\n", "\n"};
static const markup llama3 = {
    "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "\n\n", ""};

struct chat_format {
    const markup *marks;
    const tg_tokenizer *tokenizer;
    const char *begin; /* the token that opens a conversation, if any */
    bool thinks;       /* the answer is opened with "<think>" */
    bool trim;         /* messages lose the white space around them */
    char system[1024]; /* the system message that the template supplies, if any */
};

/* ChatML templates spell their default system turn as one string literal. */
static void find_chatml_system(chat_format *format, const char *template) {
    static const char opening[] = "<|im_start|>system";
    for (const char *at = template; (at = strstr(at, opening));) {
        at += strlen(opening);
        at += strncmp(at, "\\n", 2) ? *at == '\n' : 2;
        const size_t length = strcspn(at, "<{}'\"\\");
        if (length < sizeof format->system && !strncmp(at + length, "<|im_end|>", 10)) {
            memcpy(format->system, at, length);
            return;
        }
    }
}

/* From Llama 3.1 on, the system turn holds two dates. */
static void find_llama3_system(chat_format *format, const char *template) {
    static const char cutoff[] = "Cutting Knowledge Date: December 2023";
    char today[32] = "26 Jul 2024";
    if (strstr(template, "strftime_now"))
        strftime(today, sizeof today, "%d %b %Y", localtime(&(time_t){time(NULL)}));
    if (strstr(template, cutoff))
        snprintf(format->system, sizeof format->system, "%s\nToday Date: %s\n\n", cutoff, today);
}

static bool spells(const char *template, const tg_tokenizer *tokenizer, const markup *marks) {
    if (marks->begin && tg_token_id(tokenizer, marks->begin) < 0)
        return false;
    const char *tokens[] = {marks->open, marks->end, marks->close_role};
    for (int i = 0; i < 3 && tokens[i]; i++)
        if (!strstr(template, tokens[i]) || tg_token_id(tokenizer, tokens[i]) < 0)
            return false;
    return true;
}

/* Whether the template has a marker such as <|im_sep|>, which neither format would write. */
static bool has_other_marker(const char *template, const markup *marks) {
    const char *known[] = {marks->open, marks->end, marks->close_role, marks->begin,
                           /* These come only in tool calls. */
                           "<|python_tag|>", "<|eom_id|>"};
    for (const char *at = template; (at = strstr(at, "<|")); at += 2) {
        bool is_known = false;
        for (size_t i = 0; i < sizeof known / sizeof *known; i++)
            is_known |= known[i] && !strncmp(at, known[i], strlen(known[i]));
        if (!is_known)
            return true;
    }
    return false;
}

const chat_format *chat_format_load(tg_arena *arena, const model_files *files,
                                    const tg_tokenizer *tokenizer, tg_error *err) {
    const char *template = chat_template(arena, files, err);
    chat_format *format = tg_arena_alloc(arena, sizeof *format, err);
    if (!template || !format)
        return NULL;

    format->tokenizer = tokenizer;
    format->trim = strstr(template, "| trim") || strstr(template, "|trim");
    if (spells(template, tokenizer, &chatml)) {
        format->marks = &chatml;
        find_chatml_system(format, template);
        if (strstr(template, "bos_token"))
            format->begin = tg_token_text(tokenizer, start_token(arena, tokenizer, err));
        const char *thought = strstr(template, "assistant\\n<think>\\n'");
        format->thinks = thought != NULL;
        if (thought && strstr(thought, "</think>")) /* only running it would tell when it ends */
            format->marks = NULL;
    } else if (spells(template, tokenizer, &llama3)) {
        format->marks = &llama3;
        format->begin = llama3.begin;
        find_llama3_system(format, template);
    }
    if (format->marks && !has_other_marker(template, format->marks))
        return format;
    tg_fail(err, TG_ERROR_UNSUPPORTED,
            "the chat template in %s is neither ChatML nor Llama 3's; --raw continues plain text",
            files->path);
    return NULL;
}

int32_t chat_end_of_turn(const chat_format *format) {
    return tg_token_id(format->tokenizer, format->marks->end);
}

/* Text gathers until a special token comes, because a token can span two pieces of it. */
typedef struct transcript {
    tg_arena *arena;
    const chat_format *format;
    tg_tokens tokens;
    char *text;
    size_t length;
} transcript;

static void add_ids(transcript *chat, tg_tokens more, tg_error *err) {
    const tg_tokens before = chat->tokens;
    int32_t *ids = tg_arena_alloc(chat->arena, (before.count + more.count + 1) * sizeof *ids, err);
    if (!ids)
        return;
    for (size_t i = 0; i < before.count + more.count; i++)
        ids[i] = i < before.count ? before.ids[i] : more.ids[i - before.count];
    chat->tokens = (tg_tokens){ids, before.count + more.count};
}

static void add_text(transcript *chat, const char *text, size_t length) {
    memcpy(chat->text + chat->length, text, length);
    chat->length += length;
}

/* The tokenizer reads all of this as plain text, so a message cannot forge a turn. */
static void encode_text(transcript *chat, tg_error *err) {
    add_ids(chat,
            tg_encode(chat->arena, chat->format->tokenizer, chat->text, chat->length,
                      &(tg_encode_options){.bare = true, .continues = true}, err),
            err);
    chat->length = 0;
}

static void add_special(transcript *chat, const char *token, tg_error *err) {
    if (!token)
        return;
    const int32_t id = tg_token_id(chat->format->tokenizer, token);
    encode_text(chat, err);
    add_ids(chat, (tg_tokens){&id, 1}, err);
}

static void open_turn(transcript *chat, const char *role, tg_error *err) {
    const markup *marks = chat->format->marks;
    add_special(chat, marks->open, err);
    add_text(chat, role, strlen(role));
    add_special(chat, marks->close_role, err);
    add_text(chat, marks->gap, strlen(marks->gap));
}

static void add_turn(transcript *chat, const char *role, const char *message, size_t length,
                     tg_error *err) {
    const markup *marks = chat->format->marks;
    open_turn(chat, role, err);
    add_text(chat, message, length);
    add_special(chat, marks->end, err);
    add_text(chat, marks->after, strlen(marks->after));
}

tg_tokens chat_encode(tg_arena *arena, const chat_format *format, const char *message,
                      tg_error *err) {
    /* On its own first, so that an error's offset counts from its start. */
    tg_encode(arena, format->tokenizer, message, strlen(message), NULL, err);
    while (format->trim && isspace((unsigned char)*message))
        message++;
    size_t length = strlen(message);
    while (format->trim && length && isspace((unsigned char)message[length - 1]))
        length--;

    transcript chat = {.arena = arena, .format = format};
    chat.text = tg_arena_alloc(arena, length + sizeof format->system + 32, err);
    if (!chat.text)
        return chat.tokens;
    add_special(&chat, format->begin, err);
    if (format->system[0])
        add_turn(&chat, "system", format->system, strlen(format->system), err);
    add_turn(&chat, "user", message, length, err);
    open_turn(&chat, "assistant", err);
    if (format->thinks)
        add_text(&chat, "<think>\n", strlen("<think>\n"));
    encode_text(&chat, err);
    return chat.tokens;
}
