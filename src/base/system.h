/*
 * Locks, the clock and random bytes. Each system's header gives:
 *   tgi_mutex, with tgi_mutex_init, tgi_mutex_destroy, tgi_lock and tgi_unlock
 *   tgi_seconds      monotonic, from an arbitrary start
 *   tgi_entropy      up to 256 random bytes
 *   TGI_SEPARATORS   the characters that part a path
 *   tgi_root_length  of what keeps a path from being relative, such as "/" or "C:"
 */
#ifndef TGI_BASE_SYSTEM_H
#define TGI_BASE_SYSTEM_H

#ifdef _WIN32
#include "base/windows/system.h"
#else
#include "base/posix/system.h"
#endif

#endif
