/* A graph lowered to a list of steps over planned memory. Its sizes are still symbolic. */
#ifndef TGI_COMPILE_SCHEDULE_H
#define TGI_COMPILE_SCHEDULE_H

#include "compile/passes.h"
#include "compile/resident.h"
#include "transform/control.h"

typedef enum tgi_buffer_kind {
    TGI_BUFFER_WORK,
    TGI_BUFFER_OUTPUT, /* in the workspace, unless the caller gives memory */
    TGI_BUFFER_INPUT,
    TGI_BUFFER_STATE, /* a mutable tensor */
    TGI_BUFFER_CONSTANT,
} tgi_buffer_kind;

typedef struct tgi_buffer {
    tgi_buffer_kind kind;
    int port;     /* the index of the input, the output or the state */
    tg_dim bytes; /* of work and outputs */
    int slot;     /* of work and outputs; buffers that are never live together share one */
    const tg_tensor *tensor; /* a constant, or an input's default */
    void *data;              /* the tensor's bytes, if they are pinned */
    tgi_resident *resident;  /* or their copy on the device */
} tgi_buffer;

typedef struct tgi_state {
    int node;
    const tgi_value *value;
    bool is_written;
    bool changes_early; /* by a step in place, while inputs may still be read */
} tgi_state;

/* Indices, in a rising list for each stage that ends with -1. */
typedef struct tgi_staged {
    int *first; /* by stage */
    int *next;  /* by index */
} tgi_staged;

typedef struct tgi_schedule {
    tgi_pool pool;
    tg_graph *graph; /* after the passes */
    bool is_remote;  /* the device has memory of its own, so inputs have slots too */
    TGI_ARRAY(tgi_step) steps;
    size_t first_commit; /* the steps from here on overwrite state, and cannot fail */
    TGI_ARRAY(tgi_value *) values;
    TGI_ARRAY(tgi_buffer) buffers;
    TGI_ARRAY(tgi_state) states;
    const tgi_value **inputs, **outputs;
    int slot_count;
    TGI_ARRAY(tg_dim) expressions; /* each symbolic dimension that a run needs, once */
    size_t expression_limit;       /* above all their indices */
    /* A run learns its sizes in stages: see stages.c. */
    int last_stage;
    int *expression_stages;
    struct {
        tgi_staged expressions, values, buffers, outputs;
        tgi_staged guards; /* but for those that are left to the branches that need them */
    } staged;
} tgi_schedule;

/* Compiles into a zeroed schedule, which must be cleared whether or not this works. */
bool tgi_schedule_build(tgi_schedule *schedule, const tg_graph *graph, const tgi_target *target,
                        tg_error *err);
void tgi_schedule_clear(tgi_schedule *schedule);

/* The stages of `tgi_schedule_build`. */
bool tgi_lower(tgi_schedule *schedule, const tgi_target *target, tg_error *err);
bool tgi_reorder_steps(tgi_schedule *schedule, const tgi_target *target, tg_error *err);
bool tgi_find_stages(tgi_schedule *schedule, tg_error *err);
bool tgi_plan_memory(tgi_schedule *schedule, tg_error *err);

static inline tgi_buffer *tgi_buffer_of(const tgi_schedule *schedule, const tgi_value *value) {
    return &schedule->buffers.items[value->buffer];
}

/* Whether `value` is all of its buffer, in row-major order. */
bool tgi_fills_buffer(const tgi_schedule *schedule, const tgi_value *value);

static inline int tgi_stage_of(const tgi_schedule *schedule, tg_dim dim) {
    return dim.form ? schedule->expression_stages[tgi_dim_index(dim)] : 0;
}

/* Such a step has no kernel: the runner does it. */
static inline bool tgi_binds_size(const tgi_step *step) {
    return step->op == &tgi_op_bind_size;
}

/* The branch whose guards the step has the runner check, and which ends at `target`; or NULL. */
static inline const tgi_program *tgi_entered_branch(const tgi_step *step) {
    return step->op == &tgi_op_cond ? step->attrs->graph->program : NULL;
}

/* The first step after all branches, loops and steps that bind a size. */
size_t tgi_first_straight_step(const tgi_schedule *schedule);

/* A buffer's size where every symbol has a typical value, for comparing it with others. */
int64_t tgi_typical_bytes(const tgi_buffer *buffer);

/* Says in an error that is set which step met it. Returns false. */
bool tgi_step_blame(const tgi_step *step, tg_error *err);

/* Runs an op's own `kernel`. */
extern const tgi_kernel tgi_reference_kernel;

static inline bool tgi_runs_on_host(const tgi_step *step) {
    return step->kernel == &tgi_reference_kernel;
}

#endif
