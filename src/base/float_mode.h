/* The floating-point mode that kernels assume: round to nearest, keep subnormals, trap nothing. */
#ifndef TGI_BASE_FLOAT_MODE_H
#define TGI_BASE_FLOAT_MODE_H

#include <stdint.h>

/* Sets it on this thread, and returns the mode to restore. */
uint64_t tgi_float_mode_enter(void);
void tgi_float_mode_leave(uint64_t saved);

#endif
