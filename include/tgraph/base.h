/*
 * Errors, memory and the conventions that hold across the library.
 *
 * Options may be NULL, and a zeroed member means its default. `reserved` members must be zero.
 * Strings, lists and options are needed only during a call, unless its comment says otherwise.
 * A list is a pointer and then a count, unless its comment says that a zeroed entry ends it.
 * Objects with a `_free` function keep alive the objects and tensors that they use, so they can be
 * freed in any order. Freeing NULL does nothing. What is made in an arena lives until it is reset.
 */
#ifndef TGRAPH_BASE_H
#define TGRAPH_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define TG_BEGIN_DECLS extern "C" {
#define TG_END_DECLS }
#else
#define TG_BEGIN_DECLS
#define TG_END_DECLS
#endif

/* On Windows, TG_SHARED saves a jump in each call to the DLL. Without it, either library links. */
#if defined(_WIN32) && defined(TGI_EXPORT)
#define TG_API __declspec(dllexport)
#elif defined(_WIN32) && defined(TG_SHARED)
#define TG_API __declspec(dllimport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define TG_API __attribute__((visibility("default")))
#else
#define TG_API
#endif

/* To MinGW's gcc, `printf` means Microsoft's formats, and the library takes the standard's. */
#if defined(__MINGW32__) && !defined(__clang__)
#define TG_PRINTF(format_index, first) __attribute__((format(gnu_printf, format_index, first)))
#elif defined(__GNUC__)
#define TG_PRINTF(format_index, first) __attribute__((format(printf, format_index, first)))
#else
#define TG_PRINTF(format_index, first)
#endif

/** The number of arguments, as an `int` constant. They must convert to `type`. */
#define TG_COUNT_OF(type, ...) ((int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type)))

TG_BEGIN_DECLS

/** The library's version, such as "0.1.0". */
TG_API const char *tg_version(void);

typedef enum tg_code {
    TG_OK = 0,
    TG_ERROR_ARGUMENT,    /**< a call's arguments make no sense */
    TG_ERROR_MEMORY,      /**< an allocation failed */
    TG_ERROR_SHAPE,       /**< shapes or dtypes do not fit */
    TG_ERROR_NOT_FOUND,   /**< no such path, name or file */
    TG_ERROR_IO,          /**< the system refused a read or write, or a file changed */
    TG_ERROR_FORMAT,      /**< a file is broken */
    TG_ERROR_UNSUPPORTED, /**< valid, but not implemented */
    TG_ERROR_LIMIT,       /**< past a documented limit */
    TG_ERROR_INDEX,       /**< an index or position met in a run is out of range */
    TG_ERROR_BUSY,        /**< a state is written while another run, or path, uses it */
    TG_ERROR_CANCELLED,   /**< `tg_runner_cancel` or a callback stopped the work */
    TG_ERROR_DEVICE,      /**< a driver is missing or has failed */
} tg_code;

/**
 * The caller owns it and starts it as `{0}`, or `{}` in C++. Whatever can fail takes one last, and
 * on failure fills it and returns false, NULL or a zeroed struct. A call given an error that is
 * already set does nothing, so one check after many calls is enough. NULL discards the message.
 */
typedef struct tg_error {
    tg_code code;
    char message[1020];
} tg_error;

/** Sets `err` unless it is already set, and returns false. For callbacks and custom ops. */
TG_API bool tg_fail(tg_error *err, tg_code code, const char *format, ...) TG_PRINTF(3, 4);

/**
 * `reallocate` acts as `realloc` does, and frees `block` when `size` is 0. It and `context` must
 * outlive the objects made with it, and be safe to use from every thread that uses those. A zeroed
 * allocator is the C library's.
 */
typedef struct tg_allocator {
    void *(*reallocate)(void *context, void *block, size_t size);
    void *context;
} tg_allocator;

/** Text followed by a NUL. It can hold a NUL too, as a token may, so use `length`. */
typedef struct tg_text {
    const char *bytes;
    size_t length;
} tg_text;

TG_END_DECLS
#endif
