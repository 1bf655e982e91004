/* What the system says of the cores: the two limits behind `tgi_usable_cores`, and extensions. */
#ifndef TGI_BASE_CORES_H
#define TGI_BASE_CORES_H

#include <stdbool.h>

/* The cores on which a thread that the caller starts may run. */
int tgi_affinity_cores(void);

/*
 * The tightest CPU quota, in cores rounded up, of a process's cgroups and their ancestors; INT_MAX
 * if there is none. The arguments stand for /proc/self/cgroup and /sys/fs/cgroup. Not on Windows.
 */
int tgi_quota_cores(const char *membership_path, const char *root);

/* Arm's dot product extension. False on other architectures. */
bool tgi_cores_have_dot_product(void);

#endif
