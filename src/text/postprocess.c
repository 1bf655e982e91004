/* Post-processors. For a single text, each comes down to some ids before it and some after. */
#include "text/tokenizer.h"

#include <string.h>

/* A template can repeat a long list many times. */
enum { MOST_IDS = 1024 };

static bool insert_id(tgi_loader *loader, tgi_ids *ids, size_t at, const tgi_json *json) {
    const int64_t id = tgi_json_integer(json);
    if (tgi_json_type_of(json) != TGI_JSON_INTEGER ||
        !tgi_token_at(&loader->tokenizer->vocabulary, id))
        return tg_fail(loader->err, TG_ERROR_FORMAT,
                       "expected the id of a token in the vocabulary");
    if (ids->count == MOST_IDS)
        return tg_fail(loader->err, TG_ERROR_LIMIT, "it adds more than %d tokens", MOST_IDS);
    if (!TGI_RESERVE(&loader->allocator, ids, ids->count + 1, loader->err))
        return false;
    memmove(ids->items + at + 1, ids->items + at, (ids->count++ - at) * sizeof(int32_t));
    ids->items[at] = (int32_t)id;
    return true;
}

/* The field is a token's spelling and its id. */
static bool insert_field(tgi_loader *loader, tgi_ids *ids, size_t at, const tgi_json *json,
                         const char *key) {
    return insert_id(loader, ids, at, tgi_json_item(tgi_json_get(json, key), 1)) ||
           tgi_error_prefix(loader->err, "%s", key);
}

static bool load_cls_and_sep(tgi_loader *loader, const tgi_json *json) {
    tg_tokenizer *tokenizer = loader->tokenizer;
    return insert_field(loader, &tokenizer->before, 0, json, "cls") &&
           insert_field(loader, &tokenizer->after, tokenizer->after.count, json, "sep");
}

static bool load_template(tgi_loader *loader, const tgi_json *json) {
    tg_error *err = loader->err;
    const tgi_json *pieces = tgi_field(json, "single", TGI_JSON_ARRAY, err);
    const tgi_json *specials = tgi_field(json, "special_tokens", TGI_JSON_OBJECT, err);
    tgi_ids *side = &loader->tokenizer->before;
    size_t at = 0, texts = 0;
    for (size_t i = 0; i < tgi_json_size(pieces) && !err->code; i++) {
        const tgi_json *piece = tgi_json_item(pieces, i);
        const tgi_json *text = tgi_json_get(piece, "Sequence");
        const char *key = text ? "Sequence" : "SpecialToken";
        tgi_check_fields(piece, key, err);
        const char *name = tgi_string_field(tgi_json_get(piece, key), "id", "", err);
        if (text) {
            if (strcmp(name, "A") != 0)
                return tg_fail(err, TG_ERROR_FORMAT, "\"single\" holds the sequence \"%s\"", name);
            texts++;
            side = &loader->tokenizer->after;
            at = side->count;
            continue;
        }
        const tgi_json *special = tgi_field(specials, name, TGI_JSON_OBJECT, err);
        const tgi_json *ids = tgi_field(special, "ids", TGI_JSON_ARRAY, err);
        for (size_t j = 0; j < tgi_json_size(ids) && !err->code; j++)
            if (!insert_id(loader, side, at++, tgi_json_item(ids, j)))
                tgi_error_prefix(err, "%s", name);
    }
    return texts == 1 ||
           tg_fail(err, TG_ERROR_UNSUPPORTED,
                   "a template with %zu copies of the text is not implemented", texts);
}

bool tgi_load_post_processor(tgi_loader *loader, const tgi_json *json) {
    /* The fields that go unread concern offsets and pairs of texts, which the API does not have. */
    static const tgi_component post_processors[] = {
        {"BertProcessing", "cls sep", load_cls_and_sep},
        {"ByteLevel", "add_prefix_space trim_offsets use_regex", NULL},
        {"RobertaProcessing", "cls sep add_prefix_space trim_offsets", load_cls_and_sep},
        {"TemplateProcessing", "single pair special_tokens", load_template},
    };
    return tgi_load_stage(loader, json, "processors", post_processors, TGI_COUNT(post_processors));
}
