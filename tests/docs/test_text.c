/* The sample of text.md. */
#include "samples.h"
#include "scaffold.h"

#include "text/fixture.h"

#include "text.tg_decoder_push.h"

static void encodes_and_decodes(void **state) {
    (void)state;
    make_folder("SmolLM2-135M-Instruct");
    write_bpe(BYTE_LEVEL ", " BYTE_DECODER, "");
    assert_int_equal(rename("tokenizer.json", "SmolLM2-135M-Instruct/tokenizer.json"), 0);
    start_capture();
#include "text.tg_decoder_push.inc"
    assert_string_equal(end_capture(), prompt);
    assert_ok(&err);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(encodes_and_decodes)};
    return cmocka_run_group_tests(tests, enter_sample_folder, NULL);
}
