#include "base/cores.h"

#include "base/threads.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#endif

enum { TEXT_SIZE = 4096 };

int tgi_affinity_cores(void) {
#if defined(__linux__)
    cpu_set_t sets[8]; /* the call fails unless the mask has room for every possible CPU */
    if (!sched_getaffinity(0, sizeof sets, sets))
        return (int)tgi_max(CPU_COUNT_S(sizeof sets, sets), 1);
#endif
    return (int)tgi_max(sysconf(_SC_NPROCESSORS_ONLN), 1);
}

/* These files report no size, so `tgi_file_read_all` does not serve. A missing one is empty. */
static void read_text(const char *path, char *text, size_t size) {
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t length = descriptor < 0 ? 0 : read(descriptor, text, size - 1);
    text[tgi_max(length, 0)] = 0;
    if (descriptor >= 0)
        close(descriptor);
}

/* Reads the first two numbers of a cgroup's file. What is no number, such as "max", gives 0. */
static void read_numbers(const char *folder, const char *name, int64_t numbers[2]) {
    char path[TEXT_SIZE + 32], text[64], *rest = NULL;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    read_text(path, text, sizeof text);
    numbers[0] = strtoll(text, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

static int64_t quota_of(const char *folder, bool is_version_2) {
    int64_t numbers[3];
    read_numbers(folder, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", numbers);
    if (!is_version_2 && numbers[0] > 0)
        read_numbers(folder, "cpu.cfs_period_us", numbers + 1);
    return numbers[0] > 0 && numbers[1] > 0 ? (numbers[0] - 1) / numbers[1] + 1 : INT_MAX;
}

/* A container may have its own group mounted at the top, so missing folders are passed over. */
static int64_t quota_up_from(const char *root, const char *group, bool is_version_2) {
    char folder[TEXT_SIZE];
    const char *controller = is_version_2 ? "" : "/cpu";
    if (snprintf(folder, sizeof folder, "%s%s%s", root, controller, group) >= TEXT_SIZE)
        return INT_MAX;
    char *below_top = folder + strlen(root) + strlen(controller);
    int64_t cores = quota_of(folder, is_version_2);
    for (char *slash = strrchr(below_top, '/'); slash; slash = strrchr(below_top, '/')) {
        *slash = 0;
        cores = tgi_min(cores, quota_of(folder, is_version_2));
    }
    return cores;
}

static bool lists_cpu(char *controllers) {
    char *rest = NULL;
    for (char *name = strtok_r(controllers, ",", &rest); name; name = strtok_r(NULL, ",", &rest))
        if (!strcmp(name, "cpu"))
            return true;
    return false;
}

int tgi_quota_cores(const char *membership_path, const char *root) {
    char text[TEXT_SIZE], *rest = NULL;
    read_text(membership_path, text, sizeof text);
    int64_t cores = INT_MAX;
    /* Each line is "id:controllers:group", and version 2 names no controllers. */
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group)
            continue;
        *group++ = 0;
        const bool is_version_2 = !*controllers;
        if (is_version_2 || lists_cpu(controllers))
            cores = tgi_min(cores, quota_up_from(root, group, is_version_2));
    }
    return (int)cores;
}

int tgi_usable_cores(void) {
    return (int)tgi_min(tgi_affinity_cores(),
                        tgi_quota_cores("/proc/self/cgroup", "/sys/fs/cgroup"));
}

bool tgi_cores_have_dot_product(void) {
#if defined(__ARM_FEATURE_DOTPROD)
    return true;
#elif defined(__aarch64__) && defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__aarch64__) && defined(__APPLE__)
    int present = 0;
    size_t size = sizeof present;
    return !sysctlbyname("hw.optional.arm.FEAT_DotProd", &present, &size, NULL, 0) && present;
#else
    return false;
#endif
}
