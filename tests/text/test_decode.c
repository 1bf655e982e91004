#include "fixture.h"

#include <string.h>

static const tg_tokenizer *load_bytes(void **state) {
    return load(*state,
                write_bpe(BYTE_LEVEL ", " BYTE_DECODER ", `added_tokens`: [{`content`: `<s>`, "
                                     "`special`: true}, {`content`: `é 你`}]",
                          ""));
}

static void special_tokens_give_no_text_unless_kept(void **state) {
    const tg_tokenizer *t = load_bytes(state);
    const tg_tokens tokens = IDS(FIRST_ADDED, HELLO, SPACE_HELLO, FIRST_ADDED + 1);
    assert_string_equal(decode(state, t, tokens, false), "hello helloé 你");
    assert_string_equal(decode(state, t, tokens, true), "<s>hello helloé 你");
    assert_string_equal(decode(state, t, (tg_tokens){0}, false), "");
}

static void broken_characters_are_replaced(void **state) {
    const tg_tokenizer *t = load_bytes(state);
    assert_string_equal(decode(state, t, IDS(0xF0, 0x9F, 0x98, 'a', 0x80), false), BAD "a" BAD);
    assert_string_equal(decode(state, t, IDS(0xED, 0xA0, 0x80), false), BAD BAD BAD);
    assert_string_equal(decode(state, t, IDS('a', 0xE2, 0x82), false), "a" BAD);
}

static void a_stream_holds_back_part_of_a_character(void **state) {
    tg_error err = {0};
    tg_decoder *decoder = tg_decoder_new(*state, load_bytes(state), NULL, &err);
    const size_t used = tg_arena_get_usage(*state).used;
    static const struct {
        int32_t id;
        const char *text;
    } steps[] = {{HELLO, "hello"}, {0xE2, ""}, {FIRST_ADDED, ""}, {0x82, ""},
                 {0xAC, "€"},      {0xE2, ""}, {HE, BAD "he"},    {0xF0, ""}};
    for (int pass = 0; pass < 1000; pass++) {
        for (size_t i = 0; i < COUNT(steps); i++)
            assert_string_equal(tg_decoder_push(decoder, steps[i].id, &err).bytes, steps[i].text);
        assert_string_equal(tg_decoder_finish(decoder).bytes, BAD);
        assert_int_equal(tg_decoder_finish(decoder).length, 0);
    }
    assert_ok(&err);
    assert_int_equal(tg_arena_get_usage(*state).used, used);
}

static void an_unknown_id_is_an_error_that_loses_nothing(void **state) {
    tg_error err = {0};
    const tg_tokenizer *t = load_bytes(state);
    assert_null(tg_decode(*state, t, IDS('a', -1), NULL, &err).bytes);
    assert_error(&err, TG_ERROR_INDEX, "the id -1");
    tg_decoder *decoder = tg_decoder_new(*state, t, NULL, &err);
    tg_decoder_push(decoder, 0xC3, &err);
    tg_decoder_push(decoder, tg_tokenizer_size(t), &err);
    assert_error(&err, TG_ERROR_INDEX, "the id 267");
    assert_string_equal(tg_decoder_push(decoder, 0xA9, &err).bytes, "é");
    tg_decoder_push(NULL, 0, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "decoder is NULL");
}

static void word_pieces_are_joined(void **state) {
    const tg_tokens tokens = IDS(1, 3, 4, 5, 9, 12, 13);
    const tg_tokenizer *t =
        load(*state, write_wordpiece("`decoder`: {`type`: `WordPiece`}, `added_tokens`: "
                                     "[{`content`: `[CLS]`, `special`: true}]"));
    assert_string_equal(decode(state, t, tokens, false), "unaffable, an't");
    assert_string_equal(decode(state, t, tokens, true), "[CLS] unaffable, an't");

    tg_decoder *decoder = tg_decoder_new(*state, t, NULL, NULL);
    assert_string_equal(tg_decoder_push(decoder, 12, NULL).bytes, "a");
    assert_string_equal(tg_decoder_push(decoder, 12, NULL).bytes, " a");
    tg_decoder_finish(decoder);
    assert_string_equal(tg_decoder_push(decoder, 12, NULL).bytes, "a");

    t = load(*state, write_wordpiece("`decoder`: {`type`: `WordPiece`, `cleanup`: false}"));
    assert_string_equal(decode(state, t, tokens, false), "[CLS] unaffable , a n't");
    t = load(*state, write_wordpiece("`decoder`: null"));
    assert_string_equal(decode(state, t, tokens, false), "[CLS] un ##aff ##able , a n't");
}

static void any_text_survives_a_round_trip(void **state) {
    const tg_tokenizer *t = load_bytes(state);
    uint64_t seed = 1;
    tg_error err = {0};
    for (int round = 0; round < 200; round++) {
        /* Decoding random bytes gives valid text, with NULs among it. */
        int32_t ids[64];
        for (size_t i = 0; i < COUNT(ids); i++)
            ids[i] = (int32_t)random_between(&seed, 0, FIRST_ADDED);
        const tg_text text = tg_decode(*state, t, (tg_tokens){ids, COUNT(ids)}, NULL, &err);
        const tg_tokens tokens = tg_encode(*state, t, text.bytes, text.length, NULL, &err);
        const tg_text again = tg_decode(*state, t, tokens, NULL, &err);
        assert_ok(&err);
        assert_int_equal(again.length, text.length);
        assert_memory_equal(again.bytes, text.bytes, text.length + 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(special_tokens_give_no_text_unless_kept),
        arena_test(broken_characters_are_replaced),
        arena_test(a_stream_holds_back_part_of_a_character),
        arena_test(an_unknown_id_is_an_error_that_loses_nothing),
        arena_test(word_pieces_are_joined),
        arena_test(any_text_survives_a_round_trip),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
