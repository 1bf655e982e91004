core_sources += files(
  'arena.c',
  'cores.c',
  'error.c',
  'file.c',
  'heap.c',
  'json.c',
  'memory.c',
  'table.c',
  'threads.c',
  'writer.c',
)
