/* Making a BPE model, from whichever kind of file. */
#ifndef TGI_TEXT_BPE_H
#define TGI_TEXT_BPE_H

#include "text/model.h"

typedef struct tgi_bpe_options {
    const char *unknown; /* the spelling of the unknown token, or NULL */
    bool fuse_unknown, byte_fallback, ignore_merges;
} tgi_bpe_options;

/* Makes BPE over the loaded vocabulary the tokenizer's model. Gives its merges, to be filled. */
tgi_pair_table *tgi_start_bpe(tgi_loader *loader, const tgi_bpe_options *options);

/* Adds the merge written "left right". A pair that is added twice has its later rank. */
bool tgi_add_merge_line(tgi_loader *loader, tgi_pair_table *merges, tg_text line, size_t rank);

#endif
