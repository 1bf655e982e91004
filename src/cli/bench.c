#include "engine.h"
#include "system.h"
#include "tally.h"
#include "text.h"

#include <inttypes.h>
#include <stdlib.h>

enum { FEWEST_RUNS = 3, MOST_RUNS = 100000 };
static const double warm_up_seconds = 0.1, timed_seconds = 1;

/* In seconds. */
typedef struct timing {
    double open, compile, first_run;
    double median, least, most;
    int runs;
    tg_profile_entry *steps; /* with the mean time for each timed run */
    size_t step_count;
    double step_total;
} timing;

static int ascending(const void *a, const void *b) {
    const double gap = *(const double *)a - *(const double *)b;
    return (gap > 0) - (gap < 0);
}

static void time_runs(request *job, tg_runner *runner, timing *found) {
    const int most = job->runs ? job->runs : MOST_RUNS;
    double *times = tg_arena_alloc(job->arena, (size_t)most * sizeof *times, job->err);
    if (!times)
        return;
    const double start = seconds_now();
    int runs = 0;
    for (double before = start; runs < most && !job->err->code;) {
        tg_run(runner, job->err);
        const double after = seconds_now();
        times[runs++] = after - before;
        before = after;
        if (!job->runs && runs >= FEWEST_RUNS && after - start >= timed_seconds)
            break;
    }
    qsort(times, (size_t)runs, sizeof *times, ascending);
    found->runs = runs;
    found->median = (times[(runs - 1) / 2] + times[runs / 2]) / 2;
    found->least = times[0];
    found->most = times[runs - 1];
}

static void measure(request *job, tg_runner *runner, timing *found) {
    const double start = seconds_now();
    tg_run(runner, job->err);
    found->first_run = seconds_now() - start;
    while (!job->err->code && seconds_now() - start < warm_up_seconds)
        tg_run(runner, job->err);

    size_t count = 0;
    const tg_profile_entry *steps = tg_runner_profile(runner, &count);
    tg_profile_entry *before = tg_arena_alloc(job->arena, count * sizeof *before, job->err);
    for (size_t i = 0; before && i < count; i++)
        before[i] = steps[i];
    time_runs(job, runner, found);
    found->steps = before;
    for (size_t i = 0; before && i < count && !job->err->code; i++) {
        tg_profile_entry step = steps[i];
        step.calls -= before[i].calls;
        step.seconds = (step.seconds - before[i].seconds) / found->runs;
        found->step_total += step.seconds;
        if (step.calls)
            found->steps[found->step_count++] = step;
    }
}

static tally *total_steps(request *job, const timing *found, bool by_kernel, size_t *count) {
    tally *totals = tg_arena_alloc(job->arena, found->step_count * sizeof *totals, job->err);
    for (size_t i = 0; totals && i < found->step_count; i++) {
        const tg_profile_entry *step = &found->steps[i];
        totals[i] = (tally){by_kernel ? step->kernel : step->ops, 1, step->seconds};
    }
    *count = totals ? merge_tallies(totals, found->step_count) : 0;
    return totals;
}

static const char *share_text(request *job, const timing *found, double seconds) {
    return text_of(job, "%10.4f %5.1f%%", seconds * 1e3,
                   found->step_total > 0 ? 100 * seconds / found->step_total : 0);
}

static void print_profile(request *job, const timing *found) {
    print_line(job, "%s", "");
    print_line(job, "%10s %6s  %-24s %-28s %s", "ms", "share", "kernel", "ops", "node");
    for (const tg_profile_entry *step = found->steps; step < found->steps + found->step_count;
         step++)
        print_line(job, "%s  %-24s %-28s %s", share_text(job, found, step->seconds), step->kernel,
                   step->ops, step->name);
    for (int by_kernel = 0; by_kernel < 2; by_kernel++) {
        size_t count = 0;
        const tally *totals = total_steps(job, found, by_kernel, &count);
        print_line(job, "%s", "");
        print_line(job, "%10s %6s %6s  %s", "ms", "share", "steps", by_kernel ? "kernel" : "ops");
        for (size_t i = 0; i < count; i++)
            print_line(job, "%s %6" PRId64 "  %s", share_text(job, found, totals[i].amount),
                       totals[i].count, totals[i].name);
    }
}

static void print_timing(request *job, const engine *on, const feed *given, const timing *found) {
    print_line(job, "device        %s, precision %s", on->device, on->precision);
    for (int i = 0; i < tg_graph_input_count(given->graph); i++)
        if (given->inputs[i].dtype)
            print_line(job, "input         %s: %s", tg_graph_input_at(given->graph, i)->name,
                       view_text(job, given->inputs[i]));
    print_line(job, "first result  %.3f ms (open %.3f, compile %.3f, run %.3f)",
               (found->open + found->compile + found->first_run) * 1e3, found->open * 1e3,
               found->compile * 1e3, found->first_run * 1e3);
    print_line(job, "median        %.4f ms (min %.4f, max %.4f, %d runs)", found->median * 1e3,
               found->least * 1e3, found->most * 1e3, found->runs);
    if (job->profile)
        print_profile(job, found);
}

static json_t *totals_json(request *job, const timing *found, bool by_kernel) {
    size_t count = 0;
    const tally *totals = total_steps(job, found, by_kernel, &count);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        append_json(job, list,
                    json_pack("{so sI sf}", "name", text_json(totals[i].name), "steps",
                              (json_int_t)totals[i].count, "ms", totals[i].amount * 1e3));
    return list;
}

static json_t *profile_json(request *job, const timing *found) {
    json_t *steps = json_array();
    for (const tg_profile_entry *step = found->steps; step < found->steps + found->step_count;
         step++)
        append_json(job, steps,
                    json_pack("{so so so sf sf}", "name", text_json(step->name), "ops",
                              text_json(step->ops), "kernel", text_json(step->kernel), "calls",
                              (double)step->calls / found->runs, "ms", step->seconds * 1e3));
    return json_pack("{so so so}", "nodes", steps, "ops", totals_json(job, found, false), "kernels",
                     totals_json(job, found, true));
}

static json_t *timing_json(request *job, const engine *on, const feed *given, const timing *found) {
    json_t *shapes = json_object();
    for (int i = 0; i < tg_graph_input_count(given->graph); i++)
        if (given->inputs[i].dtype)
            set_json(job, shapes, tg_graph_input_at(given->graph, i)->name,
                     shape_json(job, given->inputs[i]));
    json_t *report = json_pack(
        "{so ss so si sf sf sf sf sf sf sf}", "device", text_json(on->device), "precision",
        on->precision, "inputs", shapes, "runs", found->runs, "median_ms", found->median * 1e3,
        "min_ms", found->least * 1e3, "max_ms", found->most * 1e3, "first_result_ms",
        (found->open + found->compile + found->first_run) * 1e3, "open_ms", found->open * 1e3,
        "compile_ms", found->compile * 1e3, "first_run_ms", found->first_run * 1e3);
    if (job->profile)
        set_json(job, report, "profile", profile_json(job, found));
    return report;
}

void bench_command(request *job) {
    const model opened = open_graph(job);
    const feed given = make_feed(job, &opened, true);
    const double start = seconds_now();
    const engine on = open_engine(job, job->target);
    tg_runner *runner = start_runner(job, job->arena, &on, opened.graph, &given, NULL);
    timing found = {.open = opened.seconds, .compile = seconds_now() - start};
    measure(job, runner, &found);
    if (job->err->code)
        return;
    if (job->json)
        print_json(job, timing_json(job, &on, &given, &found));
    else
        print_timing(job, &on, &given, &found);
}
