/* Whole training steps: what they change, what a failed one leaves, and checkpoints. */
#include "support/shorthand.h"

#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#ifndef _WIN32
#include <sys/resource.h>
#include <sys/wait.h>
#endif

enum { ROWS = 8, FEATURES = 6, HIDDEN = 16, CLASSES = 3 };

typedef struct linear {
    tg_tensor *weight, *bias;
} linear;

typedef struct classifier {
    linear first, last;
    tg_tree *norm;
    bool training;
} classifier;

TG_STRUCT(linear_type, linear, TG_FIELD(linear, weight, TG_AS_PARAMETER),
          TG_FIELD(linear, bias, TG_AS_PARAMETER));
TG_STRUCT(classifier_type, classifier, TG_FIELD(classifier, first, TG_AS_STRUCT(linear_type)),
          TG_FIELD(classifier, norm, TG_AS_TREE),
          TG_FIELD(classifier, last, TG_AS_STRUCT(linear_type)),
          TG_FIELD(classifier, training, TG_AS_MODE));

/* All that a step changes. */
typedef struct progress {
    classifier model;
    tg_tree *optimizer, *random;
} progress;

TG_STRUCT(progress_type, progress, TG_FIELD(progress, model, TG_AS_STRUCT(classifier_type)),
          TG_FIELD(progress, optimizer, TG_AS_TREE), TG_FIELD(progress, random, TG_AS_TREE));

static const tg_parameter_group groups[] = {{"**.bias", .no_decay = true}, {0}};
static const tg_optimizer adamw = {.learning_rate = 0.02,
                                   .weight_decay = 0.1,
                                   .clip_norm = 1,
                                   .accumulate = 2,
                                   .schedule = {3, TG_DECAY_COSINE, 60, 0.1},
                                   .groups = groups};

typedef struct session {
    tg_arena *arena;
    progress state;
    tg_tree model, all;
    tg_runner *runner;
    float x[ROWS][FEATURES];
    int32_t labels[ROWS];
} session;

static tg_runner *compile(session *self, bool training, tg_error *err) {
    const tg_allocator allocator = tg_arena_allocator(self->arena);
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, err);
    tg_tree_set_training(&self->model, NULL, training, err);
    tg_use(t, "state", &self->all);
    const tg_var key = training ? tg_random_next(t, &self->all, "random") : tg_none();
    tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), FEATURES));
    x = tg_batch_norm(tg_linear(x, &self->model, "first"), &self->model, "norm", NULL);
    x = tg_linear(tg_dropout(tg_relu(x), key, 0.1, &self->model), &self->model, "last");
    const tg_var labels = tg_input(t, "labels", TG_I32, TG_SHAPE(tg_batch(t)));
    const tg_var loss = tg_cross_entropy(x, labels, NULL);
    if (training)
        tg_optimizer_step(t, &adamw, self->state.optimizer, &self->model,
                          tg_grad(loss, &self->model));
    else
        tg_output(t, "loss", loss);
    tg_graph *graph = tg_trace_finish(t, err);
    tg_device *device =
        tg_device_new(&(tg_device_options){.threads = 1, .allocator = allocator}, err);
    tg_plan *plan = tg_compile(graph, &(tg_compile_options){.device = device}, err);
    tg_runner *runner = tg_runner_new(plan, NULL, err);
    tg_plan_free(plan);
    tg_device_free(device);
    tg_graph_free(graph);
    if (!tg_arena_defer(self->arena, free_runner, runner, err))
        return NULL;
    tg_set_input(runner, "x", TG_VIEW(self->x, TG_F32, ROWS, FEATURES), err);
    tg_set_input(runner, "labels", TG_VIEW(self->labels, TG_I32, ROWS), err);
    return runner;
}

static void init_linear(tg_arena *arena, linear *layer, uint64_t *seed, int inputs, int outputs,
                        tg_error *err) {
    tg_tree view = tg_struct_view(&linear_type, layer);
    tg_tree_load_into(arena, &view, tg_linear_init(arena, seed, inputs, outputs, NULL, err), err);
}

static void begin(session *self, tg_arena *arena, uint64_t seed, tg_error *err) {
    *self = (session){arena};
    self->model = tg_struct_view(&classifier_type, &self->state.model);
    self->all = tg_struct_view(&progress_type, &self->state);
    init_linear(arena, &self->state.model.first, &seed, FEATURES, HIDDEN, err);
    init_linear(arena, &self->state.model.last, &seed, HIDDEN, CLASSES, err);
    self->state.model.norm = tg_batch_norm_init(arena, HIDDEN, NULL, err);
    self->state.optimizer = tg_optimizer_init(arena, &adamw, &self->model, err);
    self->state.random = tg_random_init(arena, seed, err);
    for (int row = 0; row < ROWS; row++) {
        self->labels[row] = row % CLASSES;
        for (int i = 0; i < FEATURES; i++)
            self->x[row][i] = (float)((row * 7 + i * i * row) % 11) / 4;
    }
    self->runner = compile(self, true, err);
}

static void take_steps(session *self, int count) {
    tg_error err = {0};
    while (count--)
        tg_run(self->runner, &err);
    assert_ok(&err);
}

static void assert_same_tree(tg_arena *arena, const tg_tree *actual, const tg_tree *expected) {
    tg_error err = {0};
    const tg_flat a = tg_tree_flatten(arena, actual, &err);
    const tg_flat b = tg_tree_flatten(arena, expected, &err);
    assert_ok(&err);
    assert_int_equal(a.count, b.count);
    for (size_t i = 0; i < a.count; i++)
        assert_same_bits(tg_tensor_view(a.leaves[i].tensor, NULL),
                         tg_tensor_view(b.leaves[i].tensor, NULL));
}

static double evaluate(tg_runner *runner) {
    tg_error err = {0};
    tg_run(runner, &err);
    const double loss = tg_view_get(tg_get_output(runner, "loss", &err), 0);
    assert_ok(&err);
    return loss;
}

static void an_evaluation_plan_sees_each_update(void **state) {
    tg_error err = {0};
    session run;
    begin(&run, *state, 1, &err);
    tg_runner *evaluation = compile(&run, false, &err);
    assert_ok(&err);
    const double first = evaluate(evaluation);
    double last = first;
    for (int update = 0; update < 50; update++) {
        take_steps(&run, 2);
        const double loss = evaluate(evaluation);
        assert_true(loss != last);
        assert_true(loss == evaluate(evaluation));
        last = loss;
    }
    assert_true(last < first / 4);
    assert_true(last == evaluate(compile(&run, false, &err)));
    assert_values(tg_tensor_view(tg_tree_tensor(&run.all, "optimizer.step", &err), &err), 0, 50);
}

static void a_failed_step_changes_nothing(void **state) {
    tg_error err = {0};
    session run, undisturbed;
    begin(&run, *state, 1, &err);
    begin(&undisturbed, *state, 1, &err);
    for (int step = 0; step < 4; step++) {
        run.labels[5] = step % 2 ? CLASSES : -1;
        assert_false(tg_run(run.runner, &err));
        assert_error(&err, TG_ERROR_INDEX, "out of range");
        run.labels[5] = undisturbed.labels[5];
        tg_runner_cancel(run.runner);
        assert_false(tg_run(run.runner, &err));
        assert_error(&err, TG_ERROR_CANCELLED, "");
        assert_same_tree(*state, &run.all, &undisturbed.all);
        take_steps(&run, 1);
        take_steps(&undisturbed, 1);
    }
}

#ifndef _WIN32
static tg_runner *_Atomic interrupted;

static void cancel(int number) {
    (void)number;
    tg_runner_cancel(interrupted); /* NOLINT(bugprone-signal-handler,cert-sig30-c): it is safe */
}

/* Each try is cancelled a little later than the last, until one gets through. */
static void a_step_cancelled_at_any_moment_changes_nothing(void **state) {
    tg_error err = {0};
    session run, undisturbed;
    begin(&run, *state, 1, &err);
    begin(&undisturbed, *state, 1, &err);
    interrupted = run.runner;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = cancel}, NULL);
    int cancelled = 0;
    for (int step = 0; step < 30; step++) {
        for (long delay = 1;; delay += 1 + delay / 8) {
            setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, delay}}, NULL);
            const bool done = tg_run(run.runner, &err);
            setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
            if (done)
                break;
            assert_error(&err, TG_ERROR_CANCELLED, "");
            cancelled++;
        }
        take_steps(&undisturbed, 1);
    }
    assert_same_tree(*state, &run.all, &undisturbed.all);
    if (!cancelled)
        skip(); /* the timer is too coarse */
}
#endif

static void a_resumed_run_continues_bit_for_bit(void **state) {
    tg_error err = {0};
    session run, resumed;
    begin(&run, *state, 1, &err);
    begin(&resumed, *state, 2, &err);
    take_steps(&run, 7); /* in the middle of an accumulation */
    const char *path = scratch_path("checkpoint.safetensors");
    tg_save(&run.all, path, &err);
    tg_tree_load_into(*state, &resumed.all, tg_load(*state, path, NULL, &err), &err);
    assert_ok(&err);
    take_steps(&run, 9);
    take_steps(&resumed, 9);
    assert_same_tree(*state, &resumed.all, &run.all);
}

#ifndef _WIN32
/* A limit on the size of files ends the save after a known number of bytes. */
static void a_save_that_is_cut_short_leaves_the_last_checkpoint(void **state) {
    tg_error err = {0};
    session run;
    begin(&run, *state, 1, &err);
    const char *path = scratch_path("cut.safetensors");
    tg_save(&run.all, path, &err);
    const tg_tree *saved = tg_tree_snapshot(*state, &run.all, &err);
    const rlim_t size = (rlim_t)tg_tree_summary(saved, &err).bytes;
    take_steps(&run, 2);
    for (rlim_t limit = 0; limit <= size; limit += size / 4) {
        const pid_t child = fork();
        if (!child) {
            setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit, limit});
            _exit(tg_save(&run.all, path, NULL));
        }
        int status = 0;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(status, 0);
        assert_same_tree(*state, tg_load(*state, path, NULL, &err), saved);
    }
    assert_ok(&err);
}
#endif

static void a_step_allocates_nothing(void **state) {
    (void)state;
    tg_error err = {0};
    counting_allocator counter = {0};
    tg_arena *arena = tg_arena_new(&(tg_arena_options){allocator_of(&counter)}, &err);
    session run;
    begin(&run, arena, 1, &err);
    take_steps(&run, 1);
    const int64_t calls = counter.calls;
    const size_t peak = tg_arena_get_usage(arena).peak;
    take_steps(&run, 10);
    assert_int_equal(counter.calls, calls);
    assert_int_equal(tg_arena_get_usage(arena).peak, peak);
    tg_arena_free(arena);
}

static void train_once(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    tg_arena *arena = tg_arena_new(&(tg_arena_options){allocator}, err);
    session run;
    begin(&run, arena, 1, err);
    tg_run(run.runner, err);
    tg_arena_free(arena);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    assert_true(fail_each_allocation(train_once, NULL) > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(an_evaluation_plan_sees_each_update),
        arena_test(a_failed_step_changes_nothing),
        posix_arena_test(a_step_cancelled_at_any_moment_changes_nothing),
        arena_test(a_resumed_run_continues_bit_for_bit),
        posix_arena_test(a_save_that_is_cut_short_leaves_the_last_checkpoint),
        cmocka_unit_test(a_step_allocates_nothing),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
