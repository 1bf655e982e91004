/* Running on a thread with as little stack as the library promises to need. */
#ifndef TESTS_SAFETY_SMALL_STACK_H
#define TESTS_SAFETY_SMALL_STACK_H

#include "support/support.h"

#include <pthread.h>

/* `function` asserts nothing, since cmocka can fail only on its own thread. */
static inline void on_small_stack(void *(*function)(void *), void *context) {
    pthread_attr_t attributes;
    pthread_t thread;
    assert_int_equal(pthread_attr_init(&attributes), 0);
    assert_int_equal(pthread_attr_setstacksize(&attributes, 256 << 10), 0);
    assert_int_equal(pthread_create(&thread, &attributes, function, context), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    pthread_attr_destroy(&attributes);
}

#endif
