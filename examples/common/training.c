#include "common/training.h"

#include "common/clock.h"
#include "common/curve.h"

#include <math.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

enum { LEAST_TOKENS = 20, EVALUATIONS = 10, EVALUATED_BATCHES = 4, BAR_WIDTH = 30 };

tg_schedule training_schedule(const training_options *how) {
    return (tg_schedule){how->steps / 20, TG_DECAY_COSINE, how->steps, .floor = 0.1};
}

void next_token_inputs(tg_trace *trace, tg_var *ids, tg_var *labels) {
    const tg_shape shape = TG_SHAPE(tg_batch(trace), tg_symbol(trace, "length"));
    const tg_var text = tg_input(trace, "text", TG_I32, shape);
    const tg_dim tokens = tg_dim_sub(shape.dims[1], TG_DIM(1));
    *ids = tg_narrow(text, 1, TG_DIM(0), tokens);
    *labels = tg_narrow(text, 1, TG_DIM(1), tokens);
}

typedef struct trainer {
    const training_options *how;
    lesson job;
    tg_runner *stepper, *evaluator;
    int64_t split;  /* where the held-out text starts */
    int32_t *batch; /* [batch, tokens + 1] */
    losses *curve;  /* [steps + 1] */
    int step;
} trainer;

static void fill_row(trainer *self, int64_t row, int64_t start, int64_t length, tg_error *err) {
    const tg_view text = self->job.text;
    const char *first = (const char *)text.data + start * (int64_t)tg_dtype_size(text.dtype);
    tg_view_copy(TG_VIEW(self->batch + row * length, TG_I32, length),
                 TG_VIEW(first, text.dtype, length), err);
}

static float run_batch(trainer *self, tg_runner *runner, int64_t rows, int64_t length,
                       tg_error *err) {
    tg_set_input(runner, "text", TG_VIEW(self->batch, TG_I32, rows, length), err);
    tg_run(runner, err);
    const double loss = tg_view_get(tg_get_output(runner, "loss", err), 0);
    if (!isfinite(loss))
        tg_fail(err, TG_ERROR_LIMIT, "the loss is %g after %d steps: lower --rate", loss,
                self->step);
    return (float)loss;
}

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* A batch depends only on the seed and the step, so a resumed run meets the same ones. */
static void take_step(trainer *self, tg_error *err) {
    const training_options *how = self->how;
    const int64_t length = smaller(how->tokens + 1, self->split);
    uint64_t bits = (uint64_t)how->seed << 32 | (uint64_t)self->step;
    for (int row = 0; row < how->batch; row++) {
        for (int round = 0; round < 2; round++)
            bits = (bits ^ bits >> 32) * 0x9e3779b97f4a7c15 + 1;
        fill_row(self, row, (int64_t)((bits >> 16) % (self->split - length + 1)), length, err);
    }
    self->curve[self->step].training = run_batch(self, self->stepper, how->batch, length, err);
    self->step++;
}

/* The mean loss of pieces that are spread evenly over the held-out text. */
static float evaluate(trainer *self, tg_error *err) {
    const int64_t size = self->job.text.shape[0] - self->split, batch = self->how->batch;
    const int64_t length = smaller(self->how->tokens + 1, size);
    const int64_t pieces = smaller(size / length, EVALUATED_BATCHES * batch);
    double total = 0;
    for (int64_t done = 0; done < pieces; done += batch) {
        const int64_t rows = smaller(batch, pieces - done);
        for (int64_t row = 0; row < rows; row++)
            fill_row(self, row, self->split + (done + row) * (size / pieces), length, err);
        total += (double)rows * run_batch(self, self->evaluator, rows, length, err);
    }
    return (float)(total / (double)pieces);
}

static tg_view curve_so_far(const trainer *self) {
    return TG_VIEW(self->curve, TG_F32, self->step + 1, 2);
}

/* The checkpoint is the state and the losses, which let a resumed run draw the whole curve. */
static void save(const trainer *self, tg_error *err) {
    if (self->how->checkpoint) {
        tg_arena *arena = tg_arena_new(NULL, err);
        tg_tree *all = tg_tree_copy(arena, self->job.state, err);
        tg_tensor *curve = tg_tensor_borrow(arena, curve_so_far(self), err);
        tg_tree_set(all, "losses", tg_array(arena, curve, err), err);
        tg_save(all, self->how->checkpoint, err);
        tg_arena_free(arena);
    }
    curve_save(self->how->curve, self->curve, self->step, err);
}

static void resume(tg_arena *arena, trainer *self, const char *path, tg_error *err) {
    tg_error cause = {0};
    const tg_tree *saved = tg_load(arena, path, NULL, &cause);
    tg_tree_load_into(arena, self->job.state, tg_tree_without(arena, saved, "losses", &cause),
                      &cause);
    tg_tensor_read(tg_tree_tensor(self->job.state, "optimizer.step", &cause),
                   tg_view_of(&self->step, TG_I32, 0, NULL), &cause);
    if (self->step < 0 || self->step > self->how->steps)
        tg_fail(&cause, TG_ERROR_ARGUMENT, "it is at step %d, and --steps is %d", self->step,
                self->how->steps);
    tg_tensor_read(tg_tree_tensor(saved, "losses", &cause), curve_so_far(self), &cause);
    if (cause.code)
        tg_fail(err, cause.code, "cannot resume from %s: %s", path, cause.message);
    else
        fprintf(stderr, "resuming %s at step %d\n", path, self->step);
}

static void show_bar(const trainer *self, double step_seconds) {
    const int steps = self->how->steps, filled = (int)((int64_t)BAR_WIDTH * self->step / steps);
    char bar[BAR_WIDTH + 1] = {0};
    memset(bar, '#', (size_t)filled);
    const long left = lround(step_seconds * (steps - self->step));
    fprintf(stderr, "\r[%-*s] %d/%d  loss %.3f  %.0f ms/step  %ld:%02ld left\033[K", BAR_WIDTH, bar,
            self->step, steps, self->curve[self->step - 1].training, 1e3 * step_seconds, left / 60,
            left % 60);
}

static void report(trainer *self, tg_error *err) {
    self->curve[self->step].held_out = evaluate(self, err);
    save(self, err);
    if (isatty(STDERR_FILENO))
        fputs("\r\033[K", stderr);
    if (err->code)
        return;
    printf("step %*d  held-out %.4f", snprintf(NULL, 0, "%d", self->how->steps), self->step,
           self->curve[self->step].held_out);
    if (self->step)
        printf("  training %.4f", self->curve[self->step - 1].training);
    printf("\n");
    fflush(stdout);
}

static volatile sig_atomic_t interrupted;

/* A second Ctrl-C ends the program at once. */
static void interrupt(int number) {
    interrupted = 1;
    signal(number, SIG_DFL);
}

static void loop(trainer *self, tg_error *err) {
    const int steps = self->how->steps, period = (steps + EVALUATIONS - 1) / EVALUATIONS;
    signal(SIGINT, interrupt);
    if (self->step == 0 || self->step == steps)
        report(self, err);
    double seconds = 0;
    for (int taken = 1; self->step < steps && !err->code && !interrupted; taken++) {
        const double started = seconds_now();
        take_step(self, err);
        seconds += seconds_now() - started;
        if (self->step % period == 0 || self->step == steps)
            report(self, err);
        if (isatty(STDERR_FILENO) && self->step < steps && !err->code)
            show_bar(self, seconds / taken);
    }
    signal(SIGINT, SIG_DFL);
    if (self->step == steps)
        return;
    if (isatty(STDERR_FILENO))
        fputs("\n", stderr);
    save(self, err);
    tg_fail(err, TG_ERROR_CANCELLED, "stopped at step %d%s", self->step,
            self->how->checkpoint ? "; the same command resumes" : "");
}

double run_training(tg_arena *arena, const training_options *how, const engine_options *engine,
                    lesson job, tg_error *err) {
    const int64_t count = job.text.shape[0];
    if (count < LEAST_TOKENS)
        tg_fail(err, TG_ERROR_ARGUMENT, "the text has %d tokens, and training needs %d or more",
                (int)count, LEAST_TOKENS);
    trainer self = {how, job, .split = count - count / 10};
    self.stepper = engine_start(arena, engine, job.step, NULL, err);
    self.evaluator = engine_start(arena, engine, job.evaluation, NULL, err);
    tg_graph_free(job.step);
    tg_graph_free(job.evaluation);
    self.batch = tg_arena_alloc(arena, sizeof *self.batch * how->batch * (how->tokens + 1), err);
    self.curve = tg_arena_alloc(arena, sizeof *self.curve * (how->steps + 1), err);
    if (err->code)
        return NAN;
    for (int step = 0; step <= how->steps; step++)
        self.curve[step] = (losses){NAN, NAN};
    if (how->checkpoint && access(how->checkpoint, F_OK) == 0)
        resume(arena, &self, how->checkpoint, err);
    if (!err->code)
        loop(&self, err);
    return self.curve[how->steps].held_out;
}
