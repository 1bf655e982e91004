/* Turns what an export does to attention's scores into the positions, mask and bias of ours. */
#ifndef TGI_ONNX_PATTERNS_MASKS_H
#define TGI_ONNX_PATTERNS_MASKS_H

#include "onnx/patterns/match.h"

/* One step between the product and the softmax. */
typedef struct tgi_score_change {
    tg_outlet result;
    tg_outlet operand; /* a bias that is added, or else a condition */
    bool replaces;     /* the score becomes `fill` where the condition equals `hides` */
    bool hides;
    double fill;
    double scale; /* by which the result is multiplied later */
} tgi_score_change;

enum { TGI_MAX_SCORE_CHANGES = 4 };

typedef struct tgi_scores {
    tg_dtype dtype;
    tg_dim batch, heads, keys;
    bool zeroes_nan; /* a row that sees no key gives zeros, and not NaN */
    int change_count;
    tgi_score_change changes[TGI_MAX_SCORE_CHANGES]; /* the last comes first */
} tgi_scores;

/* False if the changes cannot be expressed. */
bool tgi_express_changes(const tgi_matcher *in, const tgi_scores *scores,
                         tg_attention_options *options);

#endif
