/* Adds values and steps to a schedule. After an error these do nothing, and return a dummy. */
#ifndef TGI_COMPILE_EMIT_H
#define TGI_COMPILE_EMIT_H

#include "compile/layout.h"
#include "compile/schedule.h"

typedef struct tgi_emitter {
    tgi_schedule *schedule;
    const tgi_target *target;
    tg_error *err;
    const char *name; /* for new steps */
} tgi_emitter;

/* Zeroed memory that lives as long as the schedule; NULL after an error. */
void *tgi_emit_alloc(tgi_emitter *emitter, size_t count, size_t size);

/* A value that fills a new buffer. `order` is as for `tgi_value_lay_out`. */
const tgi_value *tgi_emit_buffer(tgi_emitter *emitter, tgi_buffer buffer, tg_dtype dtype,
                                 const tg_shape *shape, const tg_shape *order);
/* A row-major value in a new work buffer. */
const tgi_value *tgi_emit_work(tgi_emitter *emitter, tg_dtype dtype, const tg_shape *shape);
const tgi_value *tgi_emit_view(tgi_emitter *emitter, tgi_value view);

/* Copies the step and its lists of values, and returns its index. */
int tgi_emit_step(tgi_emitter *emitter, tgi_step step);

void tgi_emit_copy(tgi_emitter *emitter, const tgi_value *to, const tgi_value *from);
/* A row-major copy in a new work buffer. */
const tgi_value *tgi_emit_clone(tgi_emitter *emitter, const tgi_value *value);

/* Each of these is a view where it can be, and else a copy. */
const tgi_value *tgi_emit_with_layout(tgi_emitter *emitter, const tgi_value *value,
                                      tgi_layout layout);
const tgi_value *tgi_emit_reshape(tgi_emitter *emitter, const tgi_value *value,
                                  const tg_shape *shape);
const tgi_value *tgi_emit_broadcast(tgi_emitter *emitter, const tgi_value *value,
                                    const tg_shape *shape);

#endif
