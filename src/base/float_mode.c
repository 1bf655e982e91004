#include "base/float_mode.h"

#include <fenv.h>
#include <stdbool.h>

#if defined(__x86_64__) && defined(__MINGW32__)
/* MinGW's maths functions use the x87 unit, so its control word follows MXCSR's 16 bits. */
enum { DEFAULT_MODE = 0x037f1f80, STATUS_FLAGS = 0x3f };

static uint64_t read_mode(void) {
    uint16_t control = 0;
    __asm__ volatile("fnstcw %0" : "=m"(control));
    return (uint64_t)control << 16 | __builtin_ia32_stmxcsr();
}
static void write_mode(uint64_t mode) {
    const uint16_t control = (uint16_t)(mode >> 16);
    /* A flag that is left set would trap as soon as the host's mode unmasks it. */
    __asm__ volatile("fnclex; fldcw %0" : : "m"(control));
    __builtin_ia32_ldmxcsr((uint16_t)mode);
}
#elif defined(__x86_64__)
enum { DEFAULT_MODE = 0x1f80, STATUS_FLAGS = 0x3f };

static uint64_t read_mode(void) {
    return __builtin_ia32_stmxcsr();
}
static void write_mode(uint64_t mode) {
    __builtin_ia32_ldmxcsr((unsigned)mode);
}
#elif defined(__aarch64__)
enum { DEFAULT_MODE = 0, STATUS_FLAGS = 0 };

static uint64_t read_mode(void) {
    uint64_t mode = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void write_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
#else
enum { DEFAULT_MODE = FE_TONEAREST, STATUS_FLAGS = 0 };

static uint64_t read_mode(void) {
    return (uint64_t)fegetround();
}
static void write_mode(uint64_t mode) {
    fesetround((int)mode);
}
#endif

static bool is_default_mode(uint64_t mode) {
    return (mode & ~(uint64_t)STATUS_FLAGS) == DEFAULT_MODE;
}

uint64_t tgi_float_mode_enter(void) {
    const uint64_t saved = read_mode();
    if (!is_default_mode(saved))
        write_mode(DEFAULT_MODE);
    return saved;
}

void tgi_float_mode_leave(uint64_t saved) {
    if (!is_default_mode(saved))
        write_mode(saved);
}
