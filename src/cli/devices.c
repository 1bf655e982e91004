#include "engine.h"
#include "text.h"

#include <string.h>

void devices_command(request *job) {
    const int room = tg_device_list(NULL, 0, job->err);
    tg_device_info *devices = tg_arena_alloc(job->arena, (size_t)room * sizeof *devices, job->err);
    const int count = tg_device_list(devices, room, job->err);
    /* The list leaves the CPU's model empty. */
    const engine cpu = open_engine(job, (target){0});
    json_t *list = json_array();
    for (int i = 0; i < count && i < room; i++) {
        const tg_device_info *device = &devices[i];
        const char *description = strcmp(device->name, "cpu") ? device->model : cpu.device;
        if (job->json)
            append_json(job, list,
                        json_pack("{ss so sI}", "name", device->name, "description",
                                  text_json(description), "memory", (json_int_t)device->memory));
        else
            print_line(job, "%-10s %s%s%s", device->name, description, device->memory ? ", " : "",
                       device->memory ? bytes_text(job, (double)device->memory) : "");
    }
    if (job->json)
        print_json(job, json_pack("{sO}", "devices", list));
    json_decref(list);
}
