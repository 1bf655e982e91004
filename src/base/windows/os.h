/* See base/os.h. */
#ifndef TGI_BASE_WINDOWS_OS_H
#define TGI_BASE_WINDOWS_OS_H

#include "base/system.h"

#include <process.h>
#include <windows.h>

typedef uintptr_t tgi_os_thread;
#define TGI_OS_THREAD_MAIN unsigned

static inline bool tgi_os_start(tgi_os_thread *thread, unsigned (*run)(void *), void *argument) {
    *thread = _beginthreadex(NULL, 0, run, argument, 0, NULL);
    return *thread;
}
static inline void tgi_os_join(tgi_os_thread thread) {
    HANDLE handle = (HANDLE)thread; // NOLINT(performance-no-int-to-ptr)
    WaitForSingleObject(handle, INFINITE);
    CloseHandle(handle);
}

typedef CONDITION_VARIABLE tgi_os_condition;

static inline bool tgi_os_condition_init(tgi_os_condition *condition) {
    InitializeConditionVariable(condition);
    return true;
}
static inline void tgi_os_condition_destroy(tgi_os_condition *condition) {
    (void)condition;
}
static inline void tgi_os_wait(tgi_os_condition *condition, tgi_mutex *mutex) {
    SleepConditionVariableSRW(condition, (SRWLOCK *)mutex, INFINITE, 0);
}
static inline void tgi_os_signal(tgi_os_condition *condition) {
    WakeConditionVariable(condition);
}

static inline void tgi_os_yield(void) {
    SwitchToThread();
}
/* The shortest sleep can take 16 ms, which is longer than most jobs. */
static inline void tgi_os_nap(void) {
    SwitchToThread();
}

static inline int tgi_os_process(void) {
    return 0;
}

typedef int tgi_os_locale;

/* The C runtime's narrow functions know only decimal points of one byte. */
static inline tgi_os_locale tgi_os_narrow_decimal_point(void) {
    return 0;
}
static inline void tgi_os_restore_locale(tgi_os_locale saved) {
    (void)saved;
}

/* Large pages need a privilege, and cannot be had for memory that is already allocated. */
static inline void tgi_os_prefer_huge_pages(void *block, size_t size) {
    (void)block, (void)size;
}

#endif
