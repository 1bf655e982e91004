#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

static void *open_first(const char *const *names, tg_error *err) {
    tg_error first_failure = {0};
    for (const char *const *name = names; *name; name++) {
        void *library = dlopen(*name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
        if (library)
            return library;
        tg_fail(&first_failure, TG_ERROR_DEVICE, "%s", dlerror());
    }
    tg_fail(err, TG_ERROR_DEVICE, "%s", first_failure.message);
    return NULL;
}

tgi_library *tgi_library_open(const char *const *names, const tgi_import *imports, size_t count,
                              void *functions, tg_error *err) {
    void *library = err->code ? NULL : open_first(names, err);
    for (size_t i = 0; library && i < count; i++) {
        void *function = dlsym(library, imports[i].name);
        if (!function) {
            tg_fail(err, TG_ERROR_DEVICE, "%s is too old: it has no %s", names[0], imports[i].name);
            dlclose(library);
            return NULL;
        }
        memcpy((char *)functions + imports[i].offset, &function, sizeof function);
    }
    return library;
}

void tgi_library_close(tgi_library *library) {
    if (library)
        dlclose(library);
}
