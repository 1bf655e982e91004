/* Whatever ends a save of any kind, the old file stays whole, and the library ends no process. */
#include "safety/child.h"
#include "safety/models.h"

#include <dirent.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>

/* Two versions of each kind of file. */
static tg_tree *trees[2];
static tg_graph *graphs[2];

static void save_tree(int version, const char *path, tg_error *error) {
    tg_save(trees[version], path, error);
}

static void save_graph(int version, const char *path, tg_error *error) {
    tg_graph_save(graphs[version], path, error);
}

static void save_array(int version, const char *path, tg_error *error) {
    tg_save_npy(tg_tensor_view(tg_tree_tensor(trees[version], "first.weight", error), error), path,
                error);
}

static void save_config(int version, const char *path, tg_error *error) {
    tg_save_mlx_config(trees[version], "base.json", path, error);
}

static void save_pipeline(int version, const char *path, tg_error *error) {
    tg_pipeline *pipeline = tg_pipeline_new(NULL, error);
    tg_pipeline_add_stage(pipeline, &(tg_stage){version ? "new" : "old", "sink", TG_NAMES("x")},
                          error);
    tg_pipeline_save(pipeline, path, error);
    tg_pipeline_free(pipeline);
}

typedef void saver(int version, const char *path, tg_error *error);
static saver *const savers[] = {save_tree, save_graph, save_array, save_config, save_pipeline};

typedef struct trial {
    saver *save;
    tg_text versions[2];
    rlim_t room;
} trial;

/* Leaves the old version as "file" in a new current folder. */
static trial prepare(saver *save) {
    static int folders;
    char name[32];
    snprintf(name, sizeof name, "%d", folders++);
    assert_int_equal(mkdir(scratch_path(name), 0755), 0);
    assert_int_equal(chdir(scratch_path(name)), 0);
    write_file("base.json", "{}", 2);
    assert_int_equal(chmod("base.json", 0644), 0);
    trial self = {save};
    for (int version = 1; version >= 0; version--) {
        trees[version] =
            tg_quantize(arena, small_weights(), NULL, (tg_quant){.bits = 4 << version}, NULL, &err);
        graphs[version] = keep_graph(small_graph(trees[version], (tg_allocator){0}, &err));
        save(version, "file", &err);
        assert_ok(&err);
        self.versions[version] = contents_of("file");
    }
    assert_false(same_text(self.versions[0], self.versions[1]));
    return self;
}

static int temporary_files(void) {
    DIR *folder = opendir(".");
    assert_non_null(folder);
    int count = 0;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder))
        count += strstr(entry->d_name, ".tmp") != NULL;
    closedir(folder);
    return count;
}

static void assert_refused(void (*fault)(const void *, tg_error *), const trial *self) {
    tg_error error = in_child(fault, self);
    assert_error(&error, TG_ERROR_IO, "cannot write file");
    assert_true(same_text(contents_of("file"), self->versions[0]));
    assert_int_equal(temporary_files(), 0);
}

static void save_without_room(const void *context, tg_error *error) {
    const trial *self = context;
    signal(SIGXFSZ, SIG_DFL);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){self->room, self->room});
    self->save(1, "file", error);
}

static void the_disk_may_fill_anywhere(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT(savers); i++) {
        trial self = prepare(savers[i]);
        const rlim_t size = self.versions[1].length, rooms[] = {0, 9, size / 2, size - 1};
        for (size_t j = 0; j < COUNT(rooms); j++) {
            self.room = rooms[j];
            assert_refused(save_without_room, &self);
        }
    }
}

static void save_without_rights(const void *context, tg_error *error) {
    if (!give_up_root())
        tg_fail(error, TG_ERROR_UNSUPPORTED, "root writes anywhere");
    ((const trial *)context)->save(1, "file", error);
}

static void a_folder_or_a_file_may_be_read_only(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT(savers); i++) {
        const trial self = prepare(savers[i]);
        assert_int_equal(chmod(".", 0555) | chmod("file", 0666), 0);
        assert_refused(save_without_rights, &self);
        assert_int_equal(chmod(".", 0777) | chmod("file", 0444), 0);
        assert_refused(save_without_rights, &self);
    }
}

static void kill_a_saver(const trial *self, long microseconds) {
    int ends[2], status = 0;
    char started = 0;
    assert_int_equal(pipe(ends), 0);
    const pid_t child = fork();
    assert_true(child >= 0);
    if (!child) {
        for (int turn = 0; !err.code && (turn != 1 || write(ends[1], "", 1) == 1); turn++)
            self->save(turn % 2, "file", &err);
        _exit(1);
    }
    close(ends[1]);
    assert_int_equal(read(ends[0], &started, 1), 1);
    close(ends[0]);
    nanosleep(&(struct timespec){.tv_nsec = 1000 * microseconds}, NULL);
    assert_int_equal(kill(child, SIGKILL), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

/* A temporary file that is left over shows that a kill came in the middle of a save. */
static void a_kill_leaves_one_version_whole(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT(savers); i++) {
        const trial self = prepare(savers[i]);
        for (int kills = 0; temporary_files() < 10; kills++) {
            assert_true(kills < 2000);
            kill_a_saver(&self, (long)random_between(&seed, 0, 2000));
            const tg_text now = contents_of("file");
            assert_true(same_text(now, self.versions[0]) || same_text(now, self.versions[1]));
        }
        self.save(1, "file", &err);
        assert_true(same_text(contents_of("file"), self.versions[1]));
    }
}

static void print_to_a_closed_pipe(const void *context, tg_error *error) {
    bool (*const prints[])(const tg_graph *, FILE *,
                           tg_error *) = {tg_graph_print, tg_graph_print_dot, tg_graph_print_json};
    const size_t which = *(const size_t *)context;
    int ends[2];
    sigset_t blocked;
    signal(SIGPIPE, SIG_DFL);
    if (pipe(ends) || close(ends[0]))
        return;
    FILE *file = fdopen(ends[1], "w");
    if (which < COUNT(prints))
        prints[which](graphs[0], file, error);
    else
        tg_tree_print(trees[0], file, error);
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    if (sigismember(&blocked, SIGPIPE) || sigismember(&blocked, SIGXFSZ))
        _exit(1);
}

static void printing_to_a_closed_pipe_is_an_error(void **state) {
    (void)state;
    prepare(save_tree);
    for (size_t which = 0; which < 4; which++) {
        tg_error error = in_child(print_to_a_closed_pipe, &which);
        assert_error(&error, TG_ERROR_IO, "write");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(the_disk_may_fill_anywhere),
        workbench_test(a_folder_or_a_file_may_be_read_only),
        workbench_test(a_kill_leaves_one_version_whole),
        workbench_test(printing_to_a_closed_pipe_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
