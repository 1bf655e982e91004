/* What the families of operators that move data share. */
#ifndef TGI_ONNX_MOVEMENT_H
#define TGI_ONNX_MOVEMENT_H

#include "onnx/maths.h"

/* 0, 1, ... along `axis`, in a shape that has size 1 on the others of `rank` axes. */
tg_var tgi_onnx_positions(tg_trace *trace, tg_dim length, int axis, int rank);
/* `x` with the axes before `axis` merged into one, and the rest into another. */
tg_var tgi_onnx_as_matrix(tg_var x, int axis);
/* Where a vector is not zero. */
tg_var tgi_onnx_places(const tgi_onnx_call *call, tg_var vector);
/* Axes of the first input, each once and in the order given. An absent list names them all. */
tg_axes tgi_onnx_listed_axes(const tgi_onnx_call *call, tgi_onnx_integers list);
/* Whether `operand` is a vector of `length` integers. If not, the node fails. */
bool tgi_onnx_check_list(const tgi_onnx_call *call, const char *role, tg_var operand, int length);
/* As `tgi_onnx_size`, for the element at `index` of a vector. */
tg_dim tgi_onnx_size_at(const tgi_onnx_call *call, tg_var list, int index);
/* The attribute `name` of older opsets as a constant, or else that input. */
tg_var tgi_onnx_list_operand(const tgi_onnx_call *call, const char *name, int input);

#endif
