/* Usage: fuzz_seeds FOLDER. Writes the seeds of each target into a folder of its name there. */
#include "seeds.h"

#include <sys/stat.h>
#include <unistd.h>

static const char *folder;

const char *seed_path(const char *target) {
    static char path[4096];
    static int count;
    snprintf(path, sizeof path, "%s/%s", folder, target);
    mkdir(path, 0777);
    snprintf(path, sizeof path, "%s/%s/%04d", folder, target, count++);
    return path;
}

/* Waiting for the disk would take most of the time. */
int fsync(int fd) {
    (void)fd;
    return 0;
}

int main(int count, char **arguments) {
    if (count != 2) {
        fprintf(stderr, "Usage: %s FOLDER\n", arguments[0]);
        return 2;
    }
    folder = arguments[1];
    mkdir(folder, 0777);
    begin_trace();
    write_onnx_seeds();
    write_tensor_seeds();
    write_text_seeds();
    end_trace();
    write_graph_seeds();
    return 0;
}
