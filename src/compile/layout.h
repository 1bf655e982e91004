/* Symbolic strides. These describe values; they add nothing to a schedule. */
#ifndef TGI_COMPILE_LAYOUT_H
#define TGI_COMPILE_LAYOUT_H

#include "compile/backend.h"

/* Lays the axes out in memory in `order`, outermost first, or row-major if that is NULL. */
void tgi_value_lay_out(tgi_value *value, const tg_shape *order);

tg_dim tgi_value_bytes(const tgi_value *value);
bool tgi_value_has_layout(const tgi_value *value, tgi_layout layout);

/* Each of these turns `value` into a view of what it was. */

void tgi_value_transpose(tgi_value *value, const tg_shape *order);
void tgi_value_broadcast(tgi_value *value, const tg_shape *shape);
void tgi_value_slice(tgi_value *value, int axis, tg_dim start, tg_dim length, int64_t step);
/* False, with `value` unchanged, if no strides can express it. */
bool tgi_value_reshape(tgi_value *value, const tg_shape *shape);

#endif
