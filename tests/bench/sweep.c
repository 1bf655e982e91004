/* The sweep's timed loop, in C so that Python's cost of a call is no part of libtgraph's time. */
#include <tgraph/run.h>

/* Does what a user does for each result: sets the inputs, runs, and gets the outputs. */
void sweep_run(tg_runner *runner, const tg_view *inputs, int input_count, int output_count,
               int calls, tg_error *err);

void sweep_run(tg_runner *runner, const tg_view *inputs, int input_count, int output_count,
               int calls, tg_error *err) {
    for (int call = 0; call < calls; call++) {
        for (int i = 0; i < input_count; i++)
            tg_set_input_at(runner, i, inputs[i], err);
        tg_run(runner, err);
        for (int i = 0; i < output_count; i++)
            tg_get_output_at(runner, i, err);
    }
}
