#include "gpu/metal/api.h"

#ifdef __APPLE__
#define FRAMEWORK "/System/Library/Frameworks/Metal.framework/Metal"
#else
#define FRAMEWORK "libtgraph-metal-mock.so"
#endif

#define IMPORT(name)                                                                               \
    { #name, offsetof(tgi_metal_api, name) }
#define BIND(name, text, ...)                                                                      \
    api->name.send = (__typeof__(api->name.send))api->objc_msgSend;                                \
    api->name.selector = api->sel_registerName(text);

bool tgi_metal_load(tgi_metal_api *api, tg_error *err) {
    /* Metal brings in Foundation and the runtime, and a search of a library covers those too. */
    static const tgi_import imports[] = {
        IMPORT(objc_msgSend),
        IMPORT(sel_registerName),
        IMPORT(objc_getClass),
        IMPORT(objc_autoreleasePoolPush),
        IMPORT(objc_autoreleasePoolPop),
        IMPORT(MTLCopyAllDevices),
    };
    api->library =
        tgi_library_open((const char *[]){FRAMEWORK, NULL}, imports, TGI_COUNT(imports), api, err);
    if (!api->library)
        return tgi_error_prefix(err, "cannot load Metal");
    TGI_METAL_MESSAGES(BIND)
    return true;
}

void tgi_metal_drop(const tgi_metal_api *api, tgi_id object) {
    if (!object)
        return;
    void *pool = api->objc_autoreleasePoolPush();
    TGI_SEND(api, object, release);
    api->objc_autoreleasePoolPop(pool);
}

bool tgi_metal_fail(const tgi_metal_api *api, tg_code code, const char *action, tgi_id error,
                    tg_error *err) {
    const char *reason = TGI_SEND(api, TGI_SEND(api, error, description), text);
    return tg_fail(err, code, "Metal could not %s%s%s", action, reason ? ": " : "",
                   reason ? reason : "");
}
