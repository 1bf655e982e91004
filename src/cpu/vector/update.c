#include "cpu/vector/update.h"

#include "cpu/vector/tier.h"

void tgi_run_update(const tgi_instruction *program, int count, int64_t begin, int64_t end) {
    vec_update(program, count, begin, end);
}
