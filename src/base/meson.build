core_sources += files(
  'arena.c',
  'cache.c',
  'cores.c',
  'error.c',
  'file.c',
  'heap.c',
  'json.c',
  'library.c',
  'mapping.c',
  'memory.c',
  'replacement.c',
  'signals.c',
  'table.c',
  'threads.c',
  'writer.c',
)
core_dependencies += cc.find_library('dl', required: false)
