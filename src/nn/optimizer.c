#include "nn/common.h"

#include <math.h>
#include <string.h>

/* The tensors that the state can have for a parameter. */
typedef enum slot { MOMENTUM, VARIANCE, ACCUMULATED, REMAINDER, SLOT_COUNT } slot;

static const char *const slot_names[] = {"momentum", "variance", "accumulated", "remainder"};

/* The remainder is what rounding to 16 bits takes from a weight: often a whole update. */
static bool has_slot(const tg_optimizer *optimizer, slot which, tg_dtype dtype) {
    const bool is_adam = optimizer->method != TG_SGD;
    const bool has[] = {
        [MOMENTUM] = is_adam || optimizer->momentum > 0,
        [VARIANCE] = is_adam,
        [ACCUMULATED] = optimizer->accumulate > 1,
        [REMAINDER] = dtype != tgi_computed_in(dtype),
    };
    return has[which];
}

static void check_range(const char *name, double value, double limit, tg_error *err) {
    if (!(value >= 0 && value < limit))
        tg_fail(err, TG_ERROR_ARGUMENT, "%s must be at least 0 and %s", name,
                limit == 1 ? "below 1" : "finite");
}

static void check_schedule(const tg_schedule *schedule, tg_error *err) {
    check_range("the schedule's warmup", (double)schedule->warmup, INFINITY, err);
    check_range("the schedule's floor", schedule->floor, INFINITY, err);
    if ((unsigned)schedule->decay > TG_DECAY_COSINE)
        tg_fail(err, TG_ERROR_ARGUMENT, "%d is no kind of decay", schedule->decay);
    if (schedule->decay && schedule->steps <= schedule->warmup)
        tg_fail(err, TG_ERROR_ARGUMENT, "a schedule that decays needs more steps than its warmup");
    if (!schedule->decay && (schedule->steps || schedule->floor))
        tg_fail(err, TG_ERROR_ARGUMENT, "a schedule with steps or a floor needs a kind of decay");
}

/* Checks the settings, and fills in their defaults. */
static tg_optimizer resolve(const tg_optimizer *given, tg_error *err) {
    tg_optimizer self = given ? *given : (tg_optimizer){0};
    if ((unsigned)self.method > TG_SGD)
        tg_fail(err, TG_ERROR_ARGUMENT, "%d is no method", self.method);
    if (self.method == TG_SGD ? self.beta1 || self.beta2 || self.epsilon
                              : self.momentum || self.nesterov)
        tg_fail(err, TG_ERROR_ARGUMENT,
                "momentum and nesterov are for SGD, and the betas and epsilon for Adam and AdamW");
    self.learning_rate = self.learning_rate ? self.learning_rate : 1e-3;
    self.beta1 = self.beta1 ? self.beta1 : 0.9;
    self.beta2 = self.beta2 ? self.beta2 : 0.999;
    self.epsilon = self.epsilon ? self.epsilon : 1e-8;
    check_range("learning_rate", self.learning_rate, INFINITY, err);
    check_range("weight_decay", self.weight_decay, INFINITY, err);
    check_range("momentum", self.momentum, 1, err);
    check_range("beta1", self.beta1, 1, err);
    check_range("beta2", self.beta2, 1, err);
    check_range("epsilon", self.epsilon, INFINITY, err);
    check_range("clip_norm", self.clip_norm, INFINITY, err);
    check_range("accumulate", self.accumulate, INFINITY, err);
    for (const tg_parameter_group *group = self.groups; group && group->pattern; group++) {
        check_range("a group's learning_rate", group->learning_rate, INFINITY, err);
        check_range("a group's weight_decay", group->weight_decay, INFINITY, err);
    }
    check_schedule(&self.schedule, err);
    return self;
}

typedef struct parameter {
    const char *path; /* the first, for a tie */
    const tg_tensor *tensor;
    const tg_parameter_group *group; /* or NULL */
    tg_var gradient;
    struct parameter *next;
} parameter;

typedef struct collection {
    tg_arena *arena;
    parameter *first, **end;
} collection;

static tg_leaf collect(void *context, const char *path, const tg_leaf *leaf, tg_error *err) {
    collection *found = context;
    if (leaf->kind != TG_PARAMETER || leaf->frozen ||
        (leaf->tensor && !tg_dtype_is_float(tg_tensor_info(leaf->tensor).dtype)))
        return *leaf;
    if (!leaf->tensor || !tg_tensor_is_mutable(leaf->tensor))
        tg_fail(err, TG_ERROR_ARGUMENT,
                "a parameter in training must be a mutable tensor: call tg_tree_make_mutable");
    const size_t size = strlen(path) + 1;
    parameter *entry = tg_arena_alloc(found->arena, sizeof *entry + size, err);
    if (entry) {
        *entry = (parameter){memcpy(entry + 1, path, size), leaf->tensor};
        *found->end = entry;
        found->end = &entry->next;
    }
    return *leaf;
}

/* The parameters in training, each tie once. */
static parameter *list_parameters(tg_arena *arena, const tg_optimizer *optimizer,
                                  const tg_tree *model, tg_error *err) {
    collection found = {arena, .end = &found.first};
    tg_tree *copy = tg_tree_map(arena, &model, 1, collect, &found, err);
    if (!found.first)
        tg_fail(err, TG_ERROR_NOT_FOUND, "the model has no parameter to train");
    /* Freezing checks the pattern, and follows ties. */
    for (const tg_parameter_group *group = optimizer->groups; group && group->pattern; group++) {
        tg_tree_freeze(copy, group->pattern, err);
        for (parameter *entry = found.first; entry; entry = entry->next)
            if (!entry->group && tg_tree_leaf(copy, entry->path, err).frozen)
                entry->group = group;
    }
    return err->code ? NULL : found.first;
}

static void add_zeros(tg_arena *arena, tg_tree *state, const char *path, tg_view info,
                      tg_error *err) {
    tg_tree_set(state, path, tg_buffer(arena, tg_tensor_mutable(arena, info, err), err), err);
}

tg_tree *tg_optimizer_init(tg_arena *arena, const tg_optimizer *optimizer, const tg_tree *model,
                           tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(model, err))
        return NULL;
    const tg_optimizer self = resolve(optimizer, err);
    const parameter *parameters = list_parameters(arena, &self, model, err);
    const tg_view counter = tg_view_of(NULL, TG_I64, 0, NULL);
    tg_tree *state = tg_record(arena, err);
    add_zeros(arena, state, "step", counter, err);
    if (self.accumulate > 1)
        add_zeros(arena, state, "pending", counter, err);
    for (const parameter *entry = parameters; entry; entry = entry->next) {
        const tg_view info = tg_tensor_info(entry->tensor);
        const tg_view wide = tg_view_of(NULL, tgi_computed_in(info.dtype), info.rank, info.shape);
        char path[TGI_PATH_SIZE];
        for (slot which = 0; which < SLOT_COUNT; which++)
            if (has_slot(&self, which, info.dtype))
                add_zeros(arena, state, tgi_join_path(path, slot_names[which], entry->path, err),
                          wide, err);
    }
    return err->code ? NULL : state;
}

/* One update, which starts from what the trace has assigned so far. Its Vars are scalars. */
typedef struct stepping {
    tg_trace *trace;
    const tg_optimizer *optimizer;
    const tg_tree *state;
    tg_var due;    /* whether this run updates; none if every run does */
    tg_var clip;   /* a factor on the gradients, or none */
    tg_var factor; /* on the learning rates */
    tg_var momentum_correction, deviation_correction;
} stepping;

static const char *const OP = "optimizer_step";

static tg_var slot_of(const stepping *self, const parameter *entry, slot which) {
    const tg_var value = tg_param_at(self->trace, self->state, "%s%s%s", slot_names[which],
                                     *entry->path ? "." : "", entry->path);
    return tgi_require_shape(OP, slot_names[which], value, tg_var_shape(entry->gradient));
}

/* Assigns `next` if this run updates, and returns it. */
static tg_var store(const stepping *self, tg_var target, tg_var next) {
    tg_assign(target,
              tg_is_none(self->due) ? next : tg_where(self->due, next, tg_assigned(target)));
    return next;
}

static tg_var gradient_of(const stepping *self, const parameter *entry, const tg_tree *gradients) {
    const tg_var weight = tg_param(self->trace, entry->tensor);
    const tg_var given = tg_param_at(self->trace, gradients, "%s", entry->path);
    const tg_leaf leaf = tg_tree_leaf(gradients, entry->path, NULL);
    if (leaf.tensor == entry->tensor || leaf.frozen)
        tg_trace_fail(self->trace, TG_ERROR_ARGUMENT, OP, "the gradients hold %s",
                      leaf.frozen ? "none for it, since it was frozen" : "the weight itself");
    return tg_cast(tgi_require_shape(OP, "the gradient", given, tg_var_shape(weight)),
                   tgi_computed_in(tg_var_dtype(weight)));
}

/* The mean over the runs of one update, once the last of them has come. */
static tg_var accumulate(const stepping *self, const parameter *entry) {
    const tg_var earlier = slot_of(self, entry, ACCUMULATED);
    const tg_var sum = tg_add(tg_assigned(earlier), entry->gradient);
    tg_assign(earlier, tg_where(self->due, tg_number(0), sum));
    return tgi_scale(sum, 1.0 / self->optimizer->accumulate);
}

static tg_var schedule_factor(const tg_schedule *schedule, tg_var step) {
    const double warmup = (double)schedule->warmup;
    tg_var factor = tg_scalar(step.trace, tg_var_dtype(step), 1);
    if (schedule->decay) {
        const tg_var passed = tgi_scale(tg_sub(step, tg_number(warmup)),
                                        1 / (double)(schedule->steps - schedule->warmup));
        const tg_var progress = tg_clip(passed, tg_number(0), tg_number(1));
        const tg_var height = schedule->decay == TG_DECAY_LINEAR
                                  ? tg_sub(tg_number(1), progress)
                                  : tg_square(tg_cos(tgi_scale(progress, M_PI / 2)));
        factor = tg_add(tgi_scale(height, 1 - schedule->floor), tg_number(schedule->floor));
    }
    if (schedule->warmup)
        factor = tg_where(tg_less(step, tg_number(warmup)),
                          tgi_scale(tg_add(step, tg_number(1)), 1 / warmup), factor);
    if (tg_is_none(schedule->factor))
        return factor;
    return tg_mul(factor, tgi_require_shape(OP, "the factor", schedule->factor, TG_SCALAR));
}

/* 1 / (1 - beta^(step + 1)), without cancelling. */
static tg_var bias_correction(double beta, tg_var step) {
    return tg_div(tg_number(-1), tg_expm1(tgi_scale(tg_add(step, tg_number(1)), log(beta))));
}

/* The scalars may be wider than `x`. */
static tg_var times(tg_var x, tg_var scalar) {
    return tg_mul(x, tg_cast(scalar, tg_var_dtype(x)));
}

static tg_var average(const stepping *self, tg_var mean, tg_var sample, double beta) {
    return store(self, mean,
                 tg_add(tgi_scale(tg_assigned(mean), beta), tgi_scale(sample, 1 - beta)));
}

static tg_var adam_change(const stepping *self, const parameter *entry, tg_var gradient,
                          tg_var rate) {
    const tg_optimizer *adam = self->optimizer;
    const tg_var momentum = average(self, slot_of(self, entry, MOMENTUM), gradient, adam->beta1);
    const tg_var variance =
        average(self, slot_of(self, entry, VARIANCE), tg_square(gradient), adam->beta2);
    const tg_var deviation = times(tg_sqrt(variance), self->deviation_correction);
    return times(tg_div(momentum, tg_add(deviation, tg_number(adam->epsilon))),
                 tg_mul(rate, self->momentum_correction));
}

static tg_var sgd_change(const stepping *self, const parameter *entry, tg_var gradient,
                         tg_var rate) {
    const tg_optimizer *sgd = self->optimizer;
    if (!sgd->momentum)
        return times(gradient, rate);
    tg_var momentum = slot_of(self, entry, MOMENTUM);
    momentum =
        store(self, momentum, tg_add(tgi_scale(tg_assigned(momentum), sgd->momentum), gradient));
    return times(sgd->nesterov ? tg_add(tgi_scale(momentum, sgd->momentum), gradient) : momentum,
                 rate);
}

static void update(const stepping *self, const parameter *entry) {
    const tg_optimizer *optimizer = self->optimizer;
    const tg_parameter_group group = entry->group ? *entry->group : (tg_parameter_group){0};
    const tg_var rate = tgi_scale(self->factor, group.learning_rate ? group.learning_rate
                                                                    : optimizer->learning_rate);
    const double decay = group.no_decay       ? 0
                         : group.weight_decay ? group.weight_decay
                                              : optimizer->weight_decay;
    const tg_var stored = tg_param(self->trace, entry->tensor);
    const bool is_narrow = has_slot(optimizer, REMAINDER, tg_var_dtype(stored));
    const tg_var remainder = is_narrow ? slot_of(self, entry, REMAINDER) : tg_none();
    tg_var weight = tgi_widen(tg_assigned(stored));
    if (is_narrow)
        weight = tg_add(weight, tg_assigned(remainder));

    tg_var gradient = tg_is_none(self->clip) ? entry->gradient : times(entry->gradient, self->clip);
    if (decay && optimizer->method == TG_ADAMW)
        weight = times(weight, tg_sub(tg_number(1), tgi_scale(rate, decay)));
    else if (decay)
        gradient = tg_add(gradient, tgi_scale(weight, decay));
    weight = tg_sub(weight, (optimizer->method == TG_SGD ? sgd_change : adam_change)(
                                self, entry, gradient, rate));

    const tg_var rounded = store(self, stored, tg_cast(weight, tg_var_dtype(stored)));
    if (is_narrow)
        store(self, remainder, tg_sub(weight, tgi_widen(rounded)));
}

/* Gives each parameter its gradient, and returns their norm. */
static tg_var gather_gradients(stepping *self, parameter *parameters, const tg_tree *gradients) {
    if (self->optimizer->accumulate > 1) {
        const tg_var pending = tg_param_at(self->trace, self->state, "pending");
        const tg_var count = tg_add(tg_assigned(pending), tg_number(1));
        self->due = tg_greater_equal(count, tg_number(self->optimizer->accumulate));
        tg_assign(pending, tg_where(self->due, tg_number(0), count));
    }
    tg_var squares = tg_none();
    for (parameter *entry = parameters; entry; entry = entry->next) {
        tg_scope_begin(self->trace, "%s", entry->path);
        entry->gradient = gradient_of(self, entry, gradients);
        if (!tg_is_none(self->due))
            entry->gradient = accumulate(self, entry);
        const tg_var own = tg_sum(tg_square(entry->gradient), TG_ALL_AXES);
        squares = tg_is_none(squares) ? own : tg_add(squares, own);
        tg_scope_end(self->trace);
    }
    return tg_sqrt(squares);
}

tg_update tg_optimizer_step(tg_trace *trace, const tg_optimizer *optimizer, const tg_tree *state,
                            const tg_tree *model, const tg_tree *gradients) {
    tg_error err = {0};
    const tg_optimizer settings = resolve(optimizer, &err);
    parameter *parameters =
        TGI_REQUIRE(state, &err) && TGI_REQUIRE(model, &err) && TGI_REQUIRE(gradients, &err)
            ? list_parameters(tg_trace_arena(trace), &settings, model, &err)
            : NULL;
    if (!parameters) {
        const tg_var failed = tg_trace_fail(trace, err.code, OP, "%s", err.message);
        return (tg_update){failed, failed};
    }
    stepping self = {trace, &settings, state};
    const tg_var norm = gather_gradients(&self, parameters, gradients);
    if (settings.clip_norm)
        self.clip = tg_minimum(tg_div(tg_number(settings.clip_norm), tg_add(norm, tg_number(1e-6))),
                               tg_number(1));

    const tg_var counter = tg_param_at(trace, state, "step");
    const tg_var count = tg_assigned(counter);
    store(&self, counter, tg_add(count, tg_number(1)));
    /* The norm is as wide as the widest parameter. */
    const tg_var step = tg_cast(count, tg_var_dtype(norm));
    self.factor = schedule_factor(&settings.schedule, step);
    self.momentum_correction = bias_correction(settings.beta1, step);
    self.deviation_correction = tg_sqrt(bias_correction(settings.beta2, step));
    for (const parameter *entry = parameters; entry; entry = entry->next) {
        tg_scope_begin(trace, "%s", entry->path);
        update(&self, entry);
        tg_scope_end(trace);
    }
    return (tg_update){tgi_scale(self.factor, settings.learning_rate), norm};
}
