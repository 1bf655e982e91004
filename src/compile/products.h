/* The rules of `tgi_simplify` that choose the form of a matrix product. */
#ifndef TGI_COMPILE_PRODUCTS_H
#define TGI_COMPILE_PRODUCTS_H

#include "compile/passes.h"

/*
 * x [..., m, k], of any float dtype, times the transpose of a wide y [..., n, k] with few rows. The
 * result has y's dtype. Only a back end whose `choose` accepts this node is given it.
 */
extern const tg_op tgi_op_dots;

/* With no more columns and terms than this, a product stays a matmul. */
enum { TGI_TINY_PRODUCT = 4 };

/* False if the node stays as it is. */
bool tgi_simplify_product(const tgi_target *target, const tg_node *node, const tg_var *inputs,
                          tg_var *output);

#endif
