/* Locks, the clock, random bytes and the count of cores. */
#include "base/cores.h"
#include "base/os.h"
#include "base/threads.h"

#include <bcrypt.h>

_Static_assert(sizeof(tgi_mutex) == sizeof(SRWLOCK), "a mutex is a slim lock");

void tgi_lock(tgi_mutex *mutex) {
    AcquireSRWLockExclusive((SRWLOCK *)mutex);
}

void tgi_unlock(tgi_mutex *mutex) {
    ReleaseSRWLockExclusive((SRWLOCK *)mutex);
}

double tgi_seconds(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart / (double)frequency.QuadPart;
}

bool tgi_entropy(void *bytes, size_t size) {
    return !BCryptGenRandom(NULL, bytes, (ULONG)size, BCRYPT_USE_SYSTEM_PREFERRED_RNG);
}

/* A new thread gets its process's mask, not its maker's. That is 0 if it spans processor groups. */
int tgi_affinity_cores(void) {
    DWORD_PTR allowed = 0, all = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    return allowed ? __builtin_popcountll(allowed)
                   : (int)tgi_max(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), 1);
}

/* A container is a job, whose cap is in ten-thousandths of the whole machine. */
int tgi_usable_cores(void) {
    enum { CAPPED = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP };
    JOBOBJECT_CPU_RATE_CONTROL_INFORMATION job = {0};
    QueryInformationJobObject(NULL, JobObjectCpuRateControlInformation, &job, sizeof job, NULL);
    if ((job.ControlFlags & CAPPED) != CAPPED)
        return tgi_affinity_cores();
    const int64_t share = (int64_t)job.CpuRate * GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
    return (int)tgi_min(tgi_affinity_cores(), tgi_max(tgi_ceil_div(share, 10000), 1));
}

bool tgi_cores_have_dot_product(void) {
    return false;
}
