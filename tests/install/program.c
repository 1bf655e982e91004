/* A user's program, built against the installed libraries alone. */
#include <stdio.h>
#include <tgraph/text.h>
#include <tgraph/tgraph.h>

int main(void) {
    tg_error err = {TG_OK, ""};
    tg_arena *arena = tg_arena_new(NULL, &err);
    tg_trace *trace = tg_trace_new(&err);
    tg_var squares = tg_square(tg_iota(trace, TG_F32, TG_DIM(4)));
    tg_view sum = tg_tensor_view(tg_eval(arena, tg_sum(squares, TG_ALL_AXES), &err), &err);
    printf("%s %g%s\n", tg_version(), tg_view_get(sum, 0), err.message);

    const bool refused = !tg_tokenizer_load(arena, "no such folder", &err);
    tg_trace_free(trace);
    tg_arena_free(arena);
    return refused && err.code == TG_ERROR_NOT_FOUND ? 0 : 1;
}
