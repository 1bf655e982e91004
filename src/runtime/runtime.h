/* Plans and runners from the inside. */
#ifndef TGI_RUNTIME_RUNTIME_H
#define TGI_RUNTIME_RUNTIME_H

#include "base/table.h"
#include "compile/schedule.h"

struct tg_plan {
    atomic_int references;
    tg_device *device;
    tgi_schedule schedule;
    tgi_table input_names, output_names; /* empty where there are few */
};

/* A NULL `target.device` makes a CPU device for the plan. */
tg_plan *tgi_compile(const tg_graph *graph, tgi_target target, tg_error *err);

typedef enum tgi_space {
    TGI_HOST_SPACE,
    TGI_TRANSFER_SPACE, /* host memory that a device copies to quickly */
    TGI_DEVICE_SPACE,
} tgi_space;

typedef struct tgi_block {
    char *data;
    size_t size;
    tgi_space space;
} tgi_block;

typedef struct tgi_input {
    tg_view given;  /* its dtype is 0 until it is set */
    void *data;     /* what this run reads */
    tgi_block copy; /* for values that cannot be read in place */
    bool is_on_device;
} tgi_input;

/* The memory of an output or a state. */
typedef struct tgi_extent {
    const void *start;
    size_t size;
    int port;
} tgi_extent;

/* What is known of one symbolic dimension. */
typedef struct tgi_size {
    tgi_range range;
    const char *bound_by; /* the input or state that gave a symbol its size */
} tgi_size;

typedef struct tgi_slot {
    int64_t offset, size;
    int64_t needed;
} tgi_slot;

/* What a runner adds on a device with memory of its own. */
typedef struct tgi_remote_run {
    tgi_queue *queue;
    tgi_resident **states;  /* NULL until first run with */
    tgi_block landing;      /* the outputs, then room for a step that runs on the host */
    size_t *output_offsets; /* in `landing`, and one more for that room */
    bool *is_output_on_device;
    void *callers_stream;
    bool can_record;
    bool has_run;                 /* with the present layout and state */
    tgi_recording *recordings[2]; /* of the steps before the commit, and of that */
} tgi_remote_run;

struct tg_runner {
    tg_plan *plan;
    const tgi_schedule *schedule;
    const tgi_program *program;
    tgi_pool pool;

    tgi_input *inputs;
    tg_view *output_buffers;   /* the caller's; the dtype is 0 where there is none */
    tgi_extent *extents;       /* those buffers and then the caches, each by address */
    const tg_tensor **states;  /* retained; NULL until set */
    const tg_tensor **matched; /* by node, for `tg_set_state` */

    /* The layout, which holds until an input or a state changes its shape. */
    bool is_laid_out;
    int stage;        /* the last that it holds for, with the sizes bound when last run */
    tgi_size *sizes;  /* by expression */
    tg_view *views;   /* by value */
    int64_t *offsets; /* by value: bytes from the start of its buffer */
    tgi_slot *slots;  /* and one more for the scratch */
    tgi_call *calls;  /* by step */
    bool *is_empty;   /* by step */
    int64_t *turns;   /* by step: how often a scan has run its body so far */
    tgi_block workspace;
    TGI_ARRAY(int) outside_values; /* those whose memory the caller can change between runs */

    const tgi_remote *remote; /* NULL on the CPU */
    tgi_remote_run on_device;

    bool has_outputs;
    bool profiles;
    tg_profile_entry *profile;
    atomic_bool cancelled;
};

/* Makes `block` at least `size` bytes, without keeping its contents. */
bool tgi_block_grow(const tg_runner *runner, tgi_block *block, size_t size, tg_error *err);

void tgi_block_free(const tg_runner *runner, tgi_block *block);

/* Takes the symbols from the inputs and the state, checks the guards, and places every value. */
bool tgi_lay_out(tg_runner *runner, tg_error *err);
/* Gives `size` to the symbol of the step `at`, and places the values that waited for it. */
bool tgi_lay_out_after(tg_runner *runner, size_t at, int64_t size, tg_error *err);
bool tgi_check_branch(const tg_runner *runner, const tgi_program *branch, tg_error *err);
/* Points the values that lie in inputs, outputs and state at this run's memory. */
void tgi_point_outside_values(tg_runner *runner);

static inline bool tgi_overlaps(const void *a, size_t a_size, const void *b, size_t b_size) {
    return a_size && b_size &&
           ((uintptr_t)a - (uintptr_t)b < b_size || (uintptr_t)b - (uintptr_t)a < a_size);
}

/* Makes `*copy` a row-major copy of `values`, in the input's own block. */
bool tgi_copy_input(tg_runner *runner, tgi_input *input, const tg_view *values, tg_view *copy,
                    tg_error *err);
/* Copies the inputs that a run cannot read in place, and checks the caller's output buffers. */
bool tgi_prepare_ports(tg_runner *runner, tg_error *err);
/* Checks the shapes of those buffers, for the outputs whose sizes `stage` gives. */
bool tgi_check_output_buffers(const tg_runner *runner, int stage, tg_error *err);
/* Makes room for such copies, at the sizes that the views have now. */
bool tgi_reserve_input_copies(tg_runner *runner, tg_error *err);

/* Runs the steps from `begin` up to `end`. Those before the commit can be cancelled. */
bool tgi_run_steps(tg_runner *runner, size_t begin, size_t end, tg_error *err);
bool tgi_check_not_cancelled(tg_runner *runner, tg_error *err);

/* Only for a runner with a `remote`. */
bool tgi_remote_open(tg_runner *runner, tg_error *err);
void tgi_remote_close(tg_runner *runner);
bool tgi_remote_size_landing(tg_runner *runner, tg_error *err);
void tgi_remote_forget_state(tg_runner *runner, size_t state);
bool tgi_remote_run_all(tg_runner *runner, tg_error *err);
bool tgi_remote_run_on_host(const tg_runner *runner, const tgi_call *call, tg_error *err);
/* The host's copy of one element; NULL on failure. */
const void *tgi_remote_read_scalar(const tg_runner *runner, const tg_view *scalar, tg_error *err);
/* Waits for the device, and names the step of a failure there. */
bool tgi_remote_finish(const tg_runner *runner, tg_error *err);
/* Where the host finds an output. */
void *tgi_remote_output(const tg_runner *runner, int index);

static inline const char *tgi_state_name(const tg_runner *runner, size_t state) {
    const char *path = runner->program->nodes[runner->schedule->states.items[state].node].name;
    return *path ? path : "a mutable tensor";
}

#endif
