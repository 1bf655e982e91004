/* The machine that runs the programs of cpu/update.c, on floats or on doubles. */
#ifndef TGI_CPU_VECTOR_UPDATE_H
#define TGI_CPU_VECTOR_UPDATE_H

#include "cpu/backward.h"
#include "cpu/vector/vector.h"

enum { HELD = 8 };

#define FOR_HELD(statement)                                                                        \
    TUNED_UNROLL                                                                                   \
    for (int64_t i = 0; i < HELD; i++)                                                             \
        statement;                                                                                 \
    break

VEC_INLINE void vec_update(const tgi_instruction *program, int count, int64_t begin, int64_t end) {
    vec a[HELD] = {0};
    for (int64_t offset = begin; offset < end; offset += (int64_t)sizeof a) {
        for (const tgi_instruction *next = program; next < program + count; next++) {
            vec_unaligned *b = (vec_unaligned *)(next->operand + (offset & next->mask));
            /* clang-format off */
            switch (next->opcode) {
            case TGI_DO_LOAD: FOR_HELD(a[i] = b[i]);
            case TGI_DO_STORE: FOR_HELD(b[i] = a[i]);
            case TGI_DO_ADD: FOR_HELD(a[i] += b[i]);
            case TGI_DO_MUL: FOR_HELD(a[i] *= b[i]);
            case TGI_DO_SUB: FOR_HELD(a[i] -= b[i]);
            case TGI_DO_SUB_FROM: FOR_HELD(a[i] = b[i] - a[i]);
            case TGI_DO_DIV: FOR_HELD(a[i] /= b[i]);
            case TGI_DO_DIV_INTO: FOR_HELD(a[i] = b[i] / a[i]);
            case TGI_DO_SQUARE: FOR_HELD(a[i] *= a[i]);
            case TGI_DO_SQRT: FOR_HELD(a[i] = vec_sqrt(a[i]));
            }
            /* clang-format on */
        }
    }
}

#endif
