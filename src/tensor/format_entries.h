/* The functions in the table of formats. */
#ifndef TGI_TENSOR_FORMAT_ENTRIES_H
#define TGI_TENSOR_FORMAT_ENTRIES_H

#include "tensor/format.h"

/* Each moves `count` blocks. It writes to `blocks` only to join. */
typedef void tgi_block_mover(tgi_direction direction, uint8_t *blocks, tgi_fields fields,
                             int64_t count);
tgi_block_mover tgi_move_q4_0, tgi_move_q4_1, tgi_move_q5_0, tgi_move_q5_1, tgi_move_q8_0;
tgi_block_mover tgi_move_q2_k, tgi_move_q3_k, tgi_move_q4_k, tgi_move_q5_k, tgi_move_q6_k;

/* Each takes up to TGI_FIELD_BATCH finite values. */
typedef bool tgi_group_encoder(tg_quant quant, const float *values, int64_t groups,
                               tgi_fields fields);
tgi_group_encoder tgi_encode_affine, tgi_encode_floats;

#endif
