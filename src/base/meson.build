core_sources += files(
  'arena.c',
  'error.c',
  'file.c',
  'float_mode.c',
  'heap.c',
  'json.c',
  'memory.c',
  'replacement.c',
  'table.c',
  'threads.c',
  'writer.c',
)
if is_windows
  core_sources += files('windows/read.c', 'windows/system.c', 'windows/write.c')
  core_dependencies += [cc.find_library('advapi32'), cc.find_library('bcrypt')]
else
  core_sources += files('posix/cores.c', 'posix/read.c', 'posix/signals.c', 'posix/write.c')
  # Only the GPU back ends use these.
  core_sources += files('posix/cache.c', 'posix/library.c')
  core_dependencies += [dependency('threads'), cc.find_library('dl', required: false)]
endif
