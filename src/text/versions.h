/*
 * The tokenizers package, whose ids are the ones that models know, takes its character data from
 * several versions of Unicode. These functions bring utf8proc's and PCRE2's into line with each.
 */
#ifndef TGI_TEXT_VERSIONS_H
#define TGI_TEXT_VERSIONS_H

#include <stdbool.h>
#include <stdint.h>
#include <utf8proc.h>

/* Right for punctuation, nonspacing marks and format characters, which is all that BERT asks. */
utf8proc_category_t tgi_unicode8_category(int32_t character);

/* If true, the character has no combining class and takes no part in any decomposition. */
bool tgi_unicode9_is_inert(int32_t character);

/*
 * A character of Unicode 14 that has the general category which `character` has in Unicode 16, and
 * as many bytes in UTF-8. For most characters that is the character itself.
 */
int32_t tgi_unicode16_stand_in(int32_t character);

/* One that forms grapheme clusters as `character` does in Unicode 17, if that has up to 3 bytes. */
int32_t tgi_unicode17_cluster_stand_in(int32_t character);
bool tgi_unicode17_is_number(int32_t character);
int32_t tgi_unicode17_lowercase(int32_t character);

#endif
