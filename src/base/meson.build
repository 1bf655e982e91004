core_sources += files(
  'arena.c',
  'cores.c',
  'error.c',
  'file.c',
  'heap.c',
  'json.c',
  'mapping.c',
  'memory.c',
  'replacement.c',
  'table.c',
  'threads.c',
  'writer.c',
)
