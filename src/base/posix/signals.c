#include "base/signals.h"

#include <errno.h>
#include <signal.h>

static sigset_t set_of(unsigned bits) {
    sigset_t set;
    sigemptyset(&set);
    if (bits & 1)
        sigaddset(&set, SIGPIPE);
    if (bits & 2)
        sigaddset(&set, SIGXFSZ);
    return set;
}

static unsigned bits_of(const sigset_t *set) {
    return (sigismember(set, SIGPIPE) ? 1U : 0) | (sigismember(set, SIGXFSZ) ? 2U : 0);
}

unsigned tgi_hold_write_signals(void) {
    const sigset_t both = set_of(3);
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, &both, &before);
    return ~bits_of(&before) & 3;
}

static bool drop_pending(unsigned held) {
    const sigset_t set = set_of(held);
#ifdef __APPLE__ /* which has no `sigtimedwait` */
    sigset_t pending;
    return !sigpending(&pending) && bits_of(&pending) & held && !sigwait(&set, &(int){0});
#else
    return sigtimedwait(&set, NULL, &(struct timespec){0}) > 0 || errno == EINTR;
#endif
}

void tgi_release_write_signals(unsigned held, bool failed) {
    const int cause = errno;
    const sigset_t set = set_of(held);
    while (failed && drop_pending(held))
        continue;
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
    errno = cause;
}
