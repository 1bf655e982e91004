/* Small tokenizer.json files. In their JSON, a backtick stands for a double quote. */
#ifndef TESTS_TEXT_FIXTURE_H
#define TESTS_TEXT_FIXTURE_H

#include "support/support.h"

#include <tgraph/text.h>

#define BYTE_LEVEL "`pre_tokenizer`: {`type`: `ByteLevel`, `add_prefix_space`: false}"
#define BYTE_DECODER "`decoder`: {`type`: `ByteLevel`}"
#define BERT                                                                                       \
    "`normalizer`: {`type`: `BertNormalizer`}, `pre_tokenizer`: {`type`: `BertPreTokenizer`}"
/* What follows "[" or "," in a Sequence of pre-tokenizers, to end it with bytes. */
#define THEN_BYTES "{`type`: `ByteLevel`, `add_prefix_space`: false, `use_regex`: false}]}"
#define SPLIT(pattern, behavior)                                                                   \
    "`pre_tokenizer`: {`type`: `Sequence`, `pretokenizers`: [{`type`: `Split`, `pattern`: "        \
    "{`Regex`: `" pattern "`}, `behavior`: `" behavior "`}, " THEN_BYTES

/* The tokens of a BPE file after the 256 bytes, whose ids are their values. */
enum { HE = 256, LL, HELL, HELLO, SPACE_HELLO, AA, AAAA, TWO_SPACES, UNMERGED, FIRST_ADDED };

/* Each returns the path of the file that it wrote. `stages` are members of the top object. */
const char *write_json(const char *json);
const char *write_bpe(const char *stages, const char *model_options);
const char *write_wordpiece(const char *stages);
/* A WordPiece model that has each byte, so that its tokens show where the words start. */
const char *write_letters(const char *stages);

const tg_tokenizer *load(tg_arena *arena, const char *path);

/* The spellings of the tokens of `text`, separated by spaces. */
const char *spell(tg_arena *arena, const tg_tokenizer *tokenizer, const char *text,
                  const tg_encode_options *options);

#define assert_tokens(tokenizer, text, expected)                                                   \
    assert_string_equal(spell(*state, tokenizer, text, NULL), expected)

#define IDS(...) ((tg_tokens){(const int32_t[]){__VA_ARGS__}, TG_COUNT_OF(int32_t, __VA_ARGS__)})
#define BAD "\uFFFD"

const char *decode(void **state, const tg_tokenizer *tokenizer, tg_tokens tokens,
                   bool keep_special);

void assert_refused(void **state, const char *path, tg_code code, const char *message);

#endif
