/* A write to a closed pipe, or past the limit on a file's size, must fail and not end the process.
 */
#ifndef TGI_BASE_SIGNALS_H
#define TGI_BASE_SIGNALS_H

#include <stdbool.h>

/* Blocks on this thread the signals that such writes raise. Gives those that were not blocked. */
unsigned tgi_hold_write_signals(void);
/* Unblocks them. If a write `failed`, it first drops those that were raised. It keeps `errno`. */
void tgi_release_write_signals(unsigned held, bool failed);

#endif
